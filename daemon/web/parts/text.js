// Recorded text and files, shown as they are.

import { changes, linesOf } from "../diff.js";
import { h } from "../dom.js";
import { count } from "../words.js";
import { facts, fold } from "./layout.js";

/** More than this is folded, so that one long result does not bury the rest. */
const SHOWN_CHARS = 2000;
const OUTLINED_CHARS = 50_000;
const MOST_DEPTH = 4;
const CONTEXT_LINES = 3;

/**
 * @param {string} text
 * @param {"prose" | "code"} [kind]
 */
export function passage(text, kind = "prose") {
  if (text.length <= SHOWN_CHARS * 1.5) return text && h(`pre.${kind}`, text);
  const cut = /[\ud800-\udbff]/.test(text[SHOWN_CHARS - 1]) ? SHOWN_CHARS - 1 : SHOWN_CHARS;
  const rest = fold(`${text.length}`, `${count(text.length - cut, "more character")}`, () =>
    h(`pre.${kind}`, text.slice(cut)),
  );
  return h(".long", h(`pre.${kind}`, text.slice(0, cut)), rest);
}

/**
 * The object or list that a text is as JSON, if it is one. Its numbers stay as they were written.
 * @param {string | null | undefined} text
 * @returns {object | null}
 */
export function parsed(text) {
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const exact = (_, value, context) => (typeof value === "number" ? (context?.source ?? value) : value);
  try {
    return text && /^\s*[[{]/.test(text) ? JSON.parse(text, exact) : null;
  } catch {
    return null;
  }
}

/**
 * @param {unknown} value Of JSON.
 * @returns {import("../dom.js").Child}
 */
export function outline(value, depth = 0) {
  if (typeof value === "string") return passage(value) || '""';
  if (!value || typeof value !== "object" || depth === MOST_DEPTH || Object.keys(value).length === 0)
    return passage(JSON.stringify(value));
  if (Array.isArray(value))
    return h(
      "ul.outline",
      value.map((one) => h("li", outline(one, depth + 1))),
    );
  return facts(Object.entries(value).map(([name, one]) => [name, outline(one, depth + 1)]));
}

/**
 * @param {string} label
 * @param {string | null | undefined} text
 */
export function labelled(label, text) {
  const value = text && text.length < OUTLINED_CHARS && parsed(text);
  return text && h(".labelled", h("h4", label), value ? h(".code", outline(value)) : passage(text, "code"));
}

/** @param {ReturnType<typeof changes>} lines */
function hunks(lines) {
  const isNear = (/** @type {number} */ place) =>
    lines.slice(Math.max(0, place - CONTEXT_LINES), place + CONTEXT_LINES + 1).some(({ old, now }) => !old || !now);
  /** @type {{ isShown: boolean, lines: typeof lines }[]} */
  const stretches = [];
  lines.forEach((line, place) => {
    const [isShown, last] = [isNear(place), stretches.at(-1)];
    if (last?.isShown === isShown) last.lines.push(line);
    else stretches.push({ isShown, lines: [line] });
  });
  const drawn = (/** @type {typeof lines} */ some) =>
    some.map(({ text, old, now }) =>
      h(
        `.change.${!old ? "good" : !now ? "bad" : ""}`,
        h("i", old || ""),
        h("i", now || ""),
        h("b", !old ? "+" : !now ? "−" : ""),
        h("span", text),
      ),
    );
  return stretches.map(({ isShown, lines }) =>
    isShown ? drawn(lines) : fold(`${lines[0].old}`, count(lines.length, "unchanged line"), () => drawn(lines)),
  );
}

/**
 * @param {v1.SkillFiles} before
 * @param {v1.SkillFiles} after
 */
export function diff(before, after) {
  const paths = [...new Set([...before.files, ...after.files].map((file) => file.path))].sort();
  return paths.map((path) => {
    const [old, now] = [before, after].map(({ files }) => files.find((file) => file.path === path));
    const isModeChanged = now && now.executable !== (old?.executable ?? false);
    if (old?.content === now?.content && !isModeChanged) return null;
    const [oldLines, newLines] = [linesOf(old), linesOf(now)];
    const lines = oldLines && newLines ? changes(oldLines, newLines) : [];
    const [added, removed] = [lines.filter((line) => !line.old).length, lines.filter((line) => !line.now).length];
    const remarks = [
      !old && "new",
      !now && "deleted",
      isModeChanged && (now.executable ? "now executable" : "no longer executable"),
      !(oldLines && newLines)
        ? "differs, and is not text"
        : old && now && old.content !== now.content && added + removed === 0 && "only its line ends differ",
    ];
    const tally = h("span.tally", h("b.good", `+${added}`), h("b.bad", `−${removed}`));
    return h(
      ".diff",
      h("header", h("code", path), h("span.quiet", remarks.filter(Boolean).join(", ")), tally),
      hunks(lines),
    );
  });
}
