// Numbers, times and ids, as they are shown to people.

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "short" });
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86_400e6],
  ["hour", 3_600e6],
  ["minute", 60e6],
];

/** @param {number} value */
export const number = (value) => WHOLE.format(value);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/**
 * @param {number} value
 * @param {string} noun
 */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/**
 * Never 0% or 100% unless it is.
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const rounded = Math.round((100 * part) / Math.max(whole, 1));
  if (rounded === 0 && part > 0) return "<1%";
  return rounded === 100 && part < whole ? ">99%" : `${rounded}%`;
}

/** @param {number} share A difference of scores. */
export const points = (share) => `${share < 0 ? "−" : "+"}${Math.abs(share * 100).toFixed(1)}`;

/** @param {number} microUsd */
export function money(microUsd) {
  const digits = microUsd === 0 || microUsd >= 100_000 ? 2 : microUsd >= 100 ? 4 : 6;
  return `$${(microUsd / 1e6).toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** @typedef {{ input_tokens: number, output_tokens: number }} Used */

/** @param {Used | null} totals */
export const tokens = (totals) => (totals ? totals.input_tokens + totals.output_tokens : 0);

/**
 * Never a figure for tokens whose price is unknown.
 * @param {Used & { cost_micro_usd?: number, unpriced_tokens: number } | null} totals
 */
export function cost(totals) {
  if (!totals?.cost_micro_usd) return totals?.unpriced_tokens ? "price unknown" : tokens(totals) ? money(0) : "–";
  return `${totals.unpriced_tokens ? "over " : ""}${money(totals.cost_micro_usd)}`;
}

/** @param {string} id */
export const short = (id) => id.slice(0, id.indexOf("-") + 9);

/** @param {v1.Pointer} pointer */
export const version = (pointer) => `${short(pointer.version) || "withdrawn"}@${pointer.revision}`;

/** @param {string} word Such as `not-met`. */
export const spoken = (word) => word.replace(/[-_]/g, " ");

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * One line of at most this many characters.
 * @param {string} text
 * @param {number} most
 */
export function excerpt(text, most) {
  const letters = [
    ...text
      .trim()
      .slice(0, 8 * most)
      .replace(/\s+/g, " "),
  ];
  return letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : letters.join("");
}

/**
 * In the reader's time zone, such as `2026-03-09 14:05:59`.
 * @param {number} timeUs
 */
export function stamp(timeUs) {
  const time = new Date(timeUs / 1000);
  const local = new Date(time.getTime() - time.getTimezoneOffset() * 60_000);
  return local.toJSON()?.slice(0, 19).replace("T", " ") ?? "";
}

/** @param {number} timeUs */
export function ago(timeUs) {
  const age = Date.now() * 1000 - timeUs;
  if (age > 30 * 86_400e6 || age < -60e6) return stamp(timeUs).slice(0, 10);
  const [unit, length] = UNITS.find(([, length]) => age >= length) ?? [];
  return unit && length ? RELATIVE.format(-Math.floor(age / length), unit) : "just now";
}

/** @param {number} lengthUs */
export function duration(lengthUs) {
  const seconds = lengthUs / 1e6;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return seconds < 3600 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {v1.Author | null} author */
export function authorOf(author) {
  const kinds = new Map([
    ["model", author?.name || "a model"],
    ["examples", "the worked-examples drafter"],
    ["pruner", "the drafter that drops rules"],
    ["agent", "an agent"],
  ]);
  return kinds.get(author?.kind ?? "") ?? "a person";
}

/**
 * A command to paste into a shell. A Skill's name is somebody's text, so it is quoted.
 * @param {...string} words
 */
export function typed(...words) {
  const quoted = words.map((word) =>
    /^[\p{L}\p{N}_.@/-]+$/u.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`,
  );
  return `tianwen ${quoted.join(" ")}`;
}
