// The pieces that pages are made of.

import { Problem } from "../api.js";
import { h } from "../dom.js";
import { current, here, toRecord, toSkill } from "../route.js";
import { ago, capital, short, spoken, stamp } from "../words.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {"good" | "bad" | "warn" | "busy" | "plain"} Tone */

/** @type {[Tone, string[]][]} */
const TONES = [
  ["good", ["met", "pass", "passed", "resolved", "done", "completed", "active", "promotion", "cleared", "released"]],
  ["bad", ["not-met", "reject", "rejected", "failed", "error", "worse", "rollback", "vetoed", "rolled-back"]],
  ["warn", ["inconclusive", "blocked", "paused", "asking", "ungated", "override", "interrupted", "needs-approval"]],
  ["busy", ["open", "running", "ready", "watching", "approved", "evaluating", "restore"]],
];

/** @param {string} word */
export const toneOf = (word) => TONES.find(([, words]) => words.includes(word))?.[0] ?? "plain";

/** @param {string} word */
export const badge = (word, tone = toneOf(word)) => word && h(`span.badge.${tone}`, spoken(word));

/** @param {string} id */
export const link = (id) => id && h("a.id", { href: toRecord(id), title: id }, short(id));

/** @param {v1.SkillRef} skill */
export const skillLink = (skill) => skill.name && h("a", { href: toSkill(skill) }, skill.name);

/** @param {number} timeUs */
export const when = (timeUs) => timeUs !== 0 && h("time", { title: stamp(timeUs) }, ago(timeUs));

/** @param {...Child} parts */
export const meta = (...parts) =>
  h(
    ".meta",
    parts.map((part) => part && h("span", part)),
  );

/** @param {{ title: Child, above?: Child[], below?: Child, actions?: Child }} parts */
export function heading({ title, above, below, actions }) {
  return h(
    "header.heading",
    h(".titles", above && meta(...above), h("h1", title), below && h(".below", below)),
    actions && h(".actions", actions),
  );
}

/**
 * @param {string} title
 * @param {Child} content
 * @param {Child} [aside]
 */
export function card(title, content, aside) {
  return h(
    "section.card",
    { "data-key": title, "aria-label": title },
    h("header", h("h2", title), aside && h(".aside", aside)),
    content,
  );
}

/** @param {...Child} content */
export const padded = (...content) => h(".padded", content);

/** @param {...Child} cards */
export const beside = (...cards) => h(".beside", cards);

/** @param {([string, Child, Child?] | false | null)[]} figures Each with its label first, and perhaps a remark. */
export function tiles(figures) {
  return h(
    "dl.tiles",
    figures.map((one) => one && h("", h("dt", one[0]), h("dd", one[1]), one[2] && h("dd.remark", one[2]))),
  );
}

/** @param {[Child, Child][]} pairs Those without a value are left out. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => value && [h("dt", name), h("dd", value)]),
  );

/** @param {{ key: string, href: string, title: Child, mark?: Child, detail?: Child, end?: Child }} entry */
export function row({ key, href, title, mark, detail, end }) {
  return h(
    ".row",
    { "data-key": key },
    h(".what", h(".line", h("a.lead", { href }, title), mark), detail),
    end && h(".end", end),
  );
}

/**
 * @template Entry
 * @param {Entry[]} entries
 * @param {Record<string, (entry: Entry) => Child>} columns A name that starts with `#` is of a number.
 */
export function table(entries, columns) {
  const named = Object.entries(columns).map(([name, cell]) => ({
    cell,
    name: name.replace(/^#/, ""),
    kind: name[0] === "#" ? "number" : "",
  }));
  const body = entries.map((entry) =>
    h(
      "tr",
      named.map(({ cell, kind }) => h(`td.${kind}`, cell(entry))),
    ),
  );
  return h(
    ".scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          named.map(({ name, kind }) => h(`th.${kind}`, name)),
        ),
      ),
      h("tbody", body),
    ),
  );
}

/** @param {string} line */
export function command(line) {
  /** @param {{ currentTarget: HTMLElement }} event */
  const copy = async ({ currentTarget }) => {
    await navigator.clipboard.writeText(line);
    currentTarget.textContent = "Copied";
  };
  return h(".command", h("code", line), h("button.plain", { type: "button", onclick: copy }, "Copy"));
}

/**
 * @param {string} title
 * @param {string} advice
 * @param {...string} commands
 */
export const empty = (title, advice, ...commands) => h(".empty", h("h3", title), h("p", advice), commands.map(command));

/**
 * @param {Tone} tone
 * @param {Child} title
 * @param {...Child} content
 */
export const note = (tone, title, ...content) => h(`.note.${tone}`, h("strong", title), content);

/** @param {Problem} problem */
export function failure({ message, hint }) {
  return h(".note.bad", { role: "alert" }, h("strong", capital(message)), hint && h("p", capital(hint)));
}

/**
 * Its content is made when it is first opened.
 * @param {string} key
 * @param {Child} summary
 * @param {() => Child | Promise<Child>} content
 */
export function fold(key, summary, content) {
  /** @param {{ currentTarget: HTMLElement }} event */
  const ontoggle = async ({ currentTarget: { lastElementChild: inside } }) => {
    if (!inside || inside.firstChild) return;
    const made = await Promise.resolve(content()).catch((error) => failure(Problem.of(error)));
    inside.replaceChildren(h("", made));
  };
  return h("details", { "data-key": key, ontoggle }, h("summary", summary), h(".inside", { "data-late": true }));
}

/**
 * @param {string} name Of a part of the query.
 * @param {Record<string, string>} choices The value of each label.
 */
export function tabs(name, choices) {
  const chosen = current().query.get(name) ?? "";
  return h(
    "nav.tabs",
    Object.entries(choices).map(([label, value]) =>
      h("a", { href: here({ [name]: value, show: "" }), "aria-current": value === chosen && "true" }, label),
    ),
  );
}

/** @param {number} shown */
export const more = (shown) => h("a.more", { href: here({ show: 2 * shown }) }, "Show more");

/**
 * A form whose values are the page's query.
 * @param {{ name: string, label: string, type?: string, choices?: string[] }[]} fields
 */
export function filters(fields) {
  const { query } = current();
  /** @param {Event} event */
  const apply = (event) => {
    event.preventDefault();
    const form = /** @type {HTMLFormElement} */ (event.currentTarget);
    const values = [...new FormData(form)].map(([name, value]) => [name, `${value}`.trim()]);
    // They show their values already, so they stay, and keep the focus.
    for (const [place, pair] of values.entries()) form.children[place].setAttribute("data-key", pair.join("="));
    location.hash = here({
      ...Object.fromEntries(values),
      show: "",
      before: "",
    });
  };
  const controls = fields.map(({ name, label, type, choices }) => {
    const value = query.get(name) ?? "";
    const options = ["", ...(choices ?? [])].map((choice) =>
      h("option", { value: choice, selected: choice === value }, spoken(choice) || "any"),
    );
    // A filter that the address changes has to show that, whatever was typed before.
    return h(
      "label",
      { "data-key": `${name}=${value}` },
      label,
      choices ? h("select", { name }, options) : h("input", { name, type, value }),
    );
  });
  return h("form.filters", { onchange: apply, onsubmit: apply }, controls, h("button", { hidden: true }, "Apply"));
}
