// Where the reader is. All of it is in the address, so that any view can be reloaded or passed on.

/** @typedef {{ path: string[], query: URLSearchParams }} Route */
/** @typedef {{ title: string, body: import("./dom.js").Child }} Page */

/** @type {Record<string, string>} */
const SECTION_OF = {
  run: "runs",
  ticket: "tickets",
  signal: "tickets",
  candidate: "candidates",
  evaluation: "evaluations",
  goal: "goals",
};

/** @returns {Route} */
export function current() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  // Unlike decodeURIComponent, this reads any text.
  const parts = path.split("/").map((part) => new URLSearchParams(`=${part}`).get("") ?? "");
  return { path: parts, query: new URLSearchParams(query.join("?")) };
}

/**
 * @param {string[]} path
 * @param {Record<string, string | number>} [query]
 */
export function to(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, `${value}`]] : []));
  return `#/${path.map(encodeURIComponent).join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/**
 * This page, with these parts of the query changed.
 * @param {Record<string, string | number>} changes
 */
export function here(changes) {
  const { path, query } = current();
  return to(path, { ...Object.fromEntries(query), ...changes });
}

/**
 * A record that has no page of its own is shown by its events.
 * @param {string} id
 */
export function toRecord(id) {
  const section = SECTION_OF[id.split("-")[0]];
  return section ? to([section, id]) : to(["ledger"], { record: id });
}

/** @param {{ scope: string, name: string }} skill */
export const toSkill = ({ scope, name }) => to(["skills", scope, name]);

/**
 * How many entries a list shows, which grows as the reader asks for more.
 * @param {URLSearchParams} query
 */
export const shown = (query, atFirst = 50) => Math.max(Math.trunc(Number(query.get("show"))) || 0, atFirst);

/**
 * @param {string} address
 * @returns {Page}
 */
export function redirect(address) {
  location.replace(address);
  return { title: "", body: null };
}
