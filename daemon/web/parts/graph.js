// A graph without cycles, drawn in rows from the top.

import { h, svg } from "../dom.js";

/**
 * @typedef {object} Vertex
 * @property {string} id
 * @property {string[]} after Those that are not before it in the list are passed over.
 * @property {string} kind
 * @property {string} title
 * @property {import("./layout.js").Tone} tone
 * @property {string} [state]
 * @property {string} [href]
 */

/** @typedef {{ vertex?: Vertex, above: Spot[], row: number, x: number }} Spot Of a vertex, or of an edge on its way. */

const [WIDTH, HEIGHT, ACROSS, DOWN] = [204, 70, 16, 34];

/** @param {Spot} spot */
const room = (spot) => (spot.vertex ? WIDTH : 0) + ACROSS;

/** @param {Spot} spot */
const top = (spot) => spot.row * (HEIGHT + DOWN);

/**
 * Each vertex is below all that it comes after. An edge has a place in each row that it passes, or it would run behind
 * a vertex and seem to end there.
 * @param {Vertex[]} vertices
 */
function rowsOf(vertices) {
  /** @type {Map<string, Spot>} */
  const spots = new Map();
  /** @type {Spot[][]} */
  const rows = [];
  /** @type {(id: string, spot: Spot) => Spot} */
  const put = (id, spot) => {
    rows[spot.row] = [...(rows[spot.row] ?? []), spot];
    spots.set(id, spot);
    return spot;
  };
  /** @type {(id: string, row: number) => Spot} The edges that leave one vertex share their way down. */
  const reach = (id, row) =>
    spots.get(`${id} ${row}`) ?? put(`${id} ${row}`, { above: [reach(id, row - 1)], row, x: 0 });
  for (const vertex of vertices) {
    const after = vertex.after.filter((id) => spots.has(id));
    const row = Math.max(0, ...after.map((id) => (spots.get(id)?.row ?? 0) + 1));
    spots.set(
      `${vertex.id} ${row}`,
      put(vertex.id, { vertex, above: after.map((id) => reach(id, row - 1)), row, x: 0 }),
    );
  }
  return rows;
}

/** @param {Vertex[]} vertices At least one. */
export function graph(vertices) {
  const rows = rowsOf(vertices);
  const widths = rows.map((row) => row.reduce((sum, spot) => sum + room(spot), 0));
  const [width, height] = [Math.max(...widths), rows.length * (HEIGHT + DOWN) - DOWN];
  const pull = (/** @type {Spot} */ { above }) => above.reduce((sum, { x }) => sum + x, 0) / (above.length || 1);
  rows.forEach((row, place) => {
    let left = (width - widths[place]) / 2;
    for (const spot of row.toSorted((a, b) => pull(a) - pull(b))) {
      spot.x = left + room(spot) / 2;
      left += room(spot);
    }
  });
  const edges = rows.flat().flatMap((to) =>
    to.above.map((from) => {
      const [start, end] = [top(from) + HEIGHT, top(to)];
      const curve = `M${from.x} ${start}C${from.x} ${end - DOWN / 3} ${to.x} ${start} ${to.x} ${end - 1}`;
      return svg("path", { d: `${curve}${to.vertex ? "m-4 -5l4 5l4 -5" : `v${HEIGHT + 1}`}` });
    }),
  );
  const boxes = rows.flat().map((spot) => {
    if (!spot.vertex) return null;
    const { id, kind, title, tone, state, href } = spot.vertex;
    const style = `left: ${spot.x - WIDTH / 2}px; top: ${top(spot)}px; width: ${WIDTH}px; height: ${HEIGHT}px`;
    const label = h("small", h("span", kind), h("b", state));
    return h(`${href ? "a" : ""}.vertex.${tone}`, { "data-key": id, href, title, style }, label, h("span", title));
  });
  const lines = svg("svg", { width, height, "aria-hidden": "true" }, edges);
  return h(
    ".scroll.plane",
    { tabindex: 0 },
    h(".graph", { style: `width: ${width}px; height: ${height}px` }, lines, boxes),
  );
}
