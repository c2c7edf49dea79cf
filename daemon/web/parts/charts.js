// Charts. They stretch to any width, and their text keeps its size.

import { h, svg } from "../dom.js";
import { compact, count, percent, points, stamp } from "../words.js";

const [MINUTE, HOUR, DAY] = [60e6, 3_600e6, 86_400e6];
const MOST_BARS = 60;
const LEAST_BARS = 24;
const MOST_DOTS = 80;

/**
 * @param {{ label: string, value: number, title: string, isMarked?: boolean }[]} bars
 * @param {string} top What the highest one stands for.
 * @param {string} description
 */
export function columns(bars, top, description) {
  const most = Math.max(...bars.map((bar) => bar.value));
  const drawn = bars.map(({ value, title, isMarked }) =>
    h(`.${isMarked ? "marked" : ""}`, { title }, value > 0 && h("i", { style: `height: ${(100 * value) / most}%` })),
  );
  const labels = [...new Set([0, bars.length >> 1, bars.length - 1])].map((place) => h("span", bars[place].label));
  return h(
    "figure.columns",
    { role: "img", "aria-label": description },
    h(".top", top),
    h(".bars", drawn),
    h(".axis", labels),
  );
}

/**
 * Signals over time, in the reader's own hours and days.
 * @param {{ start_us: number, signals: number }[]} counts Oldest first.
 * @param {{ isExact: boolean, fixedUs: number }} options Unless they are exact, the counts are by the hour.
 */
export function occurrences(counts, { isExact, fixedUs }) {
  const [first, last] = [counts[0].start_us, Math.max(counts[counts.length - 1].start_us, fixedUs)];
  const least = (last - first) / (MOST_BARS - 1);
  const steps = [...(isExact ? [MINUTE, 10 * MINUTE] : []), HOUR, 6 * HOUR, DAY];
  const step = steps.find((step) => step >= least) ?? Math.ceil(least / (7 * DAY)) * 7 * DAY;
  const offset = new Date(last / 1000).getTimezoneOffset() * MINUTE;
  const slot = (/** @type {number} */ timeUs) => Math.floor((timeUs - offset) / step);
  const length = Math.max(LEAST_BARS, slot(last) - slot(first) + 1);
  const [start, sums] = [slot(last) - length + 1, Array.from({ length }, () => 0)];
  for (const { start_us, signals } of counts) sums[slot(start_us) - start] += signals;
  const bars = sums.map((value, place) => {
    const label = stamp((start + place) * step + offset).slice(0, step < DAY ? 16 : 10);
    const isMarked = fixedUs > 0 && slot(fixedUs) === start + place;
    return {
      value,
      label,
      isMarked,
      title: `${count(value, "Signal")} from ${label}${isMarked ? ", and the fix" : ""}`,
    };
  });
  const unit =
    step >= DAY ? count(step / DAY, "day") : step >= HOUR ? count(step / HOUR, "hour") : count(step / MINUTE, "minute");
  const top = `${count(Math.max(...sums), "Signal")} in ${unit}`;
  return columns(bars, top, `Signals over time, at most ${top}`);
}

/**
 * The evidence after each pair, on a logarithmic scale, between the two lines that end the test.
 * @param {v1.Pair[]} pairs
 * @param {v1.EvaluationPlan} plan
 */
export function evidenceCurve(pairs, { threshold, gate }) {
  const [values, futility] = [[1, ...pairs.map((pair) => pair.evidence)], gate?.futility ?? 0];
  const log = (/** @type {number} */ value) => Math.log(Math.max(value, 1e-3));
  const [low, high] = [log(Math.min(futility || 1, ...values)), log(Math.max(threshold, ...values))];
  const y = (/** @type {number} */ value) => 92 - (84 * (log(value) - low)) / (high - low);
  const x = (/** @type {number} */ pair) => 1 + (98 * pair) / Math.max(pairs.length, 4);
  /** @type {(value: number, tone: string, label: string) => SVGElement} */
  const level = (value, tone, label) => {
    const at = `${y(value)}%`;
    return svg(
      `g.level.${tone}`,
      svg("line", { x1: 0, x2: "100%", y1: at, y2: at }),
      svg("text", { x: 0, y: at, dy: -6 }, label),
    );
  };
  const line = svg("polyline", { points: values.map((value, pair) => `${x(pair)},${y(value)}`).join(" ") });
  const dots = (pairs.length > MOST_DOTS ? [] : pairs).map((pair, place) => {
    const difference = pair.left_out ? 0 : pair.candidate_score - pair.parent_score;
    const [tone, word] = difference > 0 ? ["good", "won"] : difference < 0 ? ["bad", "lost"] : ["plain", "tied"];
    const title = svg("title", `Pair ${place + 1}: ${word}; evidence ${pair.evidence.toFixed(2)}`);
    return svg(
      `circle.${tone}`,
      { cx: `${x(place + 1)}%`, cy: `${y(pair.evidence)}%`, r: difference ? 4.5 : 2.5 },
      title,
    );
  });
  const description = `Evidence of ${compact(values[pairs.length])} after ${count(pairs.length, "pair")}; it passes at ${threshold}`;
  const plot = svg(
    "svg",
    { role: "img", "aria-label": description },
    level(threshold, "good", `passes at ${compact(threshold)}`),
    level(1, "plain", ""),
    futility > 0 && level(futility, "bad", `is rejected at ${futility}`),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, line),
    dots,
  );
  const key = h("span.key", h("i.good"), "won", h("i.bad"), "lost", h("i.plain"), "tied");
  return h("figure.curve", plot, h(".axis", h("span", "start"), key, h("span", `pair ${Math.max(pairs.length, 4)}`)));
}

/** @param {v1.Gain} gain */
export function interval({ lower, observed, upper }) {
  const at = (/** @type {number} */ share) => 50 + 50 * share;
  return h(
    "figure.interval",
    { role: "img", "aria-label": `From ${points(lower)} to ${points(upper)} points` },
    h(
      ".track",
      h("i.range", { style: `left: ${at(lower)}%; right: ${100 - at(upper)}%` }),
      h("i.zero"),
      h("i.point", { style: `left: ${at(observed)}%` }),
    ),
    h(".axis", h("span", "−100"), h("span", "0"), h("span", "+100")),
  );
}

/**
 * @param {number} part
 * @param {number} whole
 * @param {import("./layout.js").Tone} tone
 */
export function meter(part, whole, tone, label = percent(part, whole)) {
  const width = Math.min(100, (100 * part) / Math.max(whole, 1));
  return h(`span.meter.${tone}`, h("span.track", h("i", { style: `width: ${width}%` })), h("span", label));
}
