// Buttons that do something.

import { asOf, call, Problem, session } from "../api.js";
import { csv } from "../csv.js";
import { h } from "../dom.js";
import { short, typed } from "../words.js";
import { tell, toast } from "./dialog.js";
import { command, failure } from "./layout.js";

/** From the least to the most. */
const ROLES = ["reader", "worker", "approver"];
const ERRANDS = {
  analyze: { kind: /** @type {const} */ ("KIND_ANALYZE"), words: ["ticket", "analyze"] },
  improve: { kind: /** @type {const} */ ("KIND_IMPROVE"), words: ["improve"] },
  promote: { kind: /** @type {const} */ ("KIND_PROMOTE"), words: ["promote"] },
  sync: { kind: /** @type {const} */ ("KIND_SYNC"), words: ["skill", "sync"] },
};

/** The buttons that are at work, which outlive any one showing of their page. */
const busy = new Set();
const refresh = () => dispatchEvent(new Event("changed"));

/**
 * @param {string} label
 * @param {() => Promise<unknown>} act
 * @param {{ style?: "primary" | "small", needs?: "reader" | "worker" | "approver", of?: string }} [options]
 */
export function action(label, act, { style, needs = "worker", of = location.hash.split("?")[0] } = {}) {
  const [key, isAllowed] = [`${label} ${of}`, ROLES.indexOf(session().role) >= ROLES.indexOf(needs)];
  const whyNot =
    asOf && needs !== "reader" ? "The past cannot be changed" : !isAllowed && `This needs the role ${needs}`;
  const onclick = async () => {
    if (busy.has(key)) return;
    busy.add(key);
    refresh();
    await act().catch((error) => void tell("That did not work", failure(Problem.of(error))));
    busy.delete(key);
    refresh();
  };
  return h(
    `button.${style ?? ""}`,
    { "data-key": label, onclick, disabled: Boolean(whyNot), title: whyNot, "aria-busy": busy.has(key) && "true" },
    label,
  );
}

/**
 * Has the command that attends in the project do something. If there is none, says what to type.
 * @param {keyof ERRANDS} name
 * @param {string} scope
 * @param {string} subject
 * @param {{ done: string, title: string, why: string }} words
 */
export async function errand(name, scope, subject, { done, title, why }) {
  try {
    await call("Errands/RunErrand", { scope, kind: ERRANDS[name].kind, subject });
    toast(done);
  } catch (error) {
    if (!["unattended", "forbidden"].includes(Problem.of(error).reason)) throw error;
    const line = typed(...ERRANDS[name].words, name === "analyze" ? short(subject) : subject);
    const later = h("p.quiet", "While ", h("code", "tianwen console"), " runs there, it does this for you.");
    tell(title, h("p", `${why} Run this in the project of scope ${scope}:`), command(line), later);
  }
}

/**
 * @param {string} name
 * @param {() => Promise<Record<string, string | number>[]>} rows
 */
export function download(name, rows) {
  const save = async () => {
    const href = URL.createObjectURL(new Blob([csv(await rows())], { type: "text/csv" }));
    h("a", { href, download: `${name}.csv` }).click();
    URL.revokeObjectURL(href);
  };
  return action("Download CSV", save, { style: "small", needs: "reader" });
}
