// What changed between texts, line by line.

/** Past this many edits, what is left between the common start and end counts as rewritten. */
const MOST_EDITS = 2000;

/**
 * For each new line, the place of the old line that it is, or -1. Myers' algorithm, so the matches are the most.
 * @param {string[]} before
 * @param {string[]} after
 */
export function matches(before, after) {
  const found = after.map(() => -1);
  let [start, oldEnd, newEnd] = [0, before.length, after.length];
  for (; start < oldEnd && start < newEnd && before[start] === after[start]; start++) found[start] = start;
  while (oldEnd > start && newEnd > start && before[oldEnd - 1] === after[newEnd - 1]) found[--newEnd] = --oldEnd;

  /** @typedef {{ from: number, to: number, lead: number, previous?: Path }} Path A run of equal lines. */
  /** @type {Map<number, Path>} By how far the old text leads the new. */
  const furthest = new Map();
  for (let edits = 0; edits <= MOST_EDITS; edits++) {
    for (let lead = -edits; lead <= edits; lead += 2) {
      const [removing, adding] = [furthest.get(lead - 1), furthest.get(lead + 1)];
      const removes = removing && (!adding || removing.to >= adding.to);
      const from = removes ? removing.to + 1 : (adding?.to ?? start);
      let to = from;
      while (to < oldEnd && to - lead < newEnd && before[to] === after[to - lead]) to++;
      const path = { from, to, lead, previous: removes ? removing : adding };
      furthest.set(lead, path);
      if (to < oldEnd || to - lead < newEnd) continue;
      for (let /** @type {Path | undefined} */ run = path; run; run = run.previous) {
        for (let old = run.from; old < run.to; old++) found[old - run.lead] = old;
      }
      return found;
    }
  }
  return found;
}

/**
 * Every line of both texts, in order. A number is 0 on the side that lacks the line.
 * @param {string[]} before
 * @param {string[]} after
 */
export function changes(before, after) {
  /** @type {{ text: string, old: number, now: number }[]} */
  const lines = [];
  let [old, now] = [0, 0];
  [...matches(before, after), before.length].forEach((match, place) => {
    if (match < 0) return;
    while (old < match) lines.push({ text: before[old], old: ++old, now: 0 });
    while (now < place) lines.push({ text: after[now], old: 0, now: ++now });
    if (place < after.length) lines.push({ text: after[now], old: ++old, now: ++now });
  });
  return lines;
}

/**
 * The lines of the last text, each with the place of the text that brought it. Spacing at a line's end does not count.
 * @param {string[][]} texts
 */
export function origins(texts) {
  /** @type {{ text: string, origin: number }[]} */
  let lines = [];
  texts.forEach((text, origin) => {
    const [known, trimmed] = [lines, text.map((line) => line.trimEnd())];
    const kept = matches(
      known.map((line) => line.text),
      trimmed,
    );
    lines = trimmed.map((line, place) => known[kept[place]] ?? { text: line, origin });
  });
  return lines;
}

/**
 * A file's lines, or nothing if it is not text.
 * @param {v1.File | undefined} file
 */
export function linesOf(file) {
  const hex = file?.content ?? "";
  const bytes = new Uint8Array(hex.length / 2).map((_, at) => Number.parseInt(hex.slice(2 * at, 2 * at + 2), 16));
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return text ? text.replace(/\r?\n$/, "").split(/\r?\n/) : [];
  } catch {
    return null;
  }
}
