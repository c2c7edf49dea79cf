// Tables for a spreadsheet, which must take recorded text as text.

/** What a spreadsheet would work out, also after spaces, in full width, or where it splits at another separator. */
const FORMULA = /(^|[;\t\r\n])(?=[\s\p{C}"']*[=+\-@＝＋－＠])/gu;

/** @param {string | number} value */
function cell(value) {
  return typeof value === "number" ? `${value}` : `"${value.replace(FORMULA, "$1'").replaceAll('"', '""')}"`;
}

/**
 * Its byte order mark tells Excel that it is UTF-8.
 * @param {Record<string, string | number>[]} rows
 */
export function csv(rows) {
  const lines = [Object.keys(rows[0] ?? {}), ...rows.map(Object.values)];
  return `\ufeff${lines.map((line) => `${line.map(cell).join(",")}\r\n`).join("")}`;
}

/** @param {number} timeUs */
export const utc = (timeUs) => (timeUs ? (new Date(timeUs / 1000).toJSON() ?? "") : "");
