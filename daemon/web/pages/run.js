// One Run, as a timeline of what was said and of its Evidence.

import { call, write } from "../api.js";
import { h } from "../dom.js";
import { action } from "../parts/actions.js";
import { ask, field, toast } from "../parts/dialog.js";
import {
  badge,
  card,
  empty,
  facts,
  fold,
  heading,
  link,
  meta,
  more,
  note,
  padded,
  tabs,
  tiles,
  toneOf,
  when,
} from "../parts/layout.js";
import { labelled, parsed, passage } from "../parts/text.js";
import { shown, to, toRecord } from "../route.js";
import { capital, compact, cost, duration, excerpt, number, short, spoken, tokens } from "../words.js";
import { outcomeOf, runTable, skillsOf } from "./runs.js";

const ITEMS = 200;
const MOST_DEPTH = 4;

/** @param {v1.Item} item */
const hasFailed = ({ tool_call, step }) => Boolean(tool_call?.result?.is_error || step?.error);

/**
 * The values of a call's arguments, which say more in one line than their names do.
 * @param {string | null | undefined} text
 */
function gist(text) {
  const values = Object.values(parsed(text) ?? {}).filter((value) => typeof value === "string");
  return excerpt(values.join(" ") || (text ?? ""), 160);
}

/** @param {Record<string, string>} attributes */
const attributeList = (attributes) => facts(Object.entries(attributes).map(([name, value]) => [name, passage(value)]));

/**
 * @param {v1.Item} item
 * @param {v1.Evidence | undefined} evidence
 * @returns {[string, import("../dom.js").Child]} Its kind, and what it shows.
 */
function content({ id, message, tool_call: used, skill_use: skill, step, usage, place }, evidence) {
  const spent = usage && h("span.quiet", `${compact(usage.input_tokens)} in, ${compact(usage.output_tokens)} out`);
  /** @type {(name: string, ...rest: import("../dom.js").Child[]) => import("../dom.js").Child} */
  const line = (name, preview, ...rest) => [h("b", name), h("span.preview", preview), rest, spent];
  if (message && ["user", "assistant"].includes(message.role) && message.text)
    return [message.role, [h(".said", line(capital(message.role))), passage(message.text)]];
  if (message)
    return ["step", fold(id, line(capital(message.role), excerpt(message.text, 160)), () => passage(message.text))];
  if (skill)
    return [
      "skill",
      fold(id, line(`Skill ${skill.name}`, short(skill.version)), () =>
        passage(skill.text || "The source does not have its text.", "code"),
      ),
    ];
  if (used) {
    const { tool, result } = used;
    const status = result ? result.is_error && badge("error") : badge("no-result", "warn");
    const digests =
      evidence &&
      meta(
        place,
        `arguments ${evidence.arguments_digest.slice(0, 12)}`,
        result && `result ${evidence.result_digest.slice(0, 12)}`,
      );
    const inside = () => [labelled("Arguments", used.arguments), labelled("Result", result?.text), digests];
    return [
      "tool",
      [
        fold(`${id} ${Boolean(result)}`, line(tool || "Result", gist(used.arguments), status), inside),
        result?.is_error && h("p.cause", excerpt(result.text, 240)),
      ],
    ];
  }
  const inside = () => [
    labelled("Input", step?.input),
    labelled("Output", step?.output),
    labelled("Error", step?.error),
    attributeList(step?.attributes ?? {}),
    meta(place),
  ];
  return ["step", fold(id, line(step?.name || "Model call", usage?.model, step?.error && badge("error")), inside)];
}

/**
 * @param {v1.RunDetail} detail
 * @param {v1.Item[]} items
 */
function timeline({ transcript, evidence, run }, items) {
  const calls = transcript.items.filter((item) => typeof item.tool_call?.arguments === "string");
  const evidenceOf = new Map(calls.map((item, place) => [item, evidence[place]]));
  const parents = new Map(transcript.items.map((item) => [item.id, item.parent_id]));
  return h(
    "ol.timeline",
    items.map((item) => {
      let depth = 0;
      for (let id = item.parent_id; parents.has(id) && depth < MOST_DEPTH; id = parents.get(id) ?? "") depth++;
      const [kind, shown] = content(item, evidenceOf.get(item));
      const offset = item.time_us > 0 && duration(Math.max(0, item.time_us - run.started_us));
      return h(
        `li.${kind}.${hasFailed(item) ? "failed" : ""}`,
        { "data-key": item.id },
        h("time", offset),
        h(".entry", { style: `--depth: ${depth}` }, shown),
      );
    }),
  );
}

/** @param {v1.Binding} binding */
function feedbackActions({ run_id, purpose }) {
  const good = async () => {
    await write("Runs/GiveFeedback", { run_id, feedback: { good: true } });
    toast("Noted.");
  };
  const content = [
    h("p", "Your note opens a Ticket, or joins the one that says the same."),
    field("note", "What should it have done?", { rows: 3, required: true }),
  ];
  const bad = () =>
    ask({ title: "Say what was wrong", content, confirm: "Send" }, async ({ note }) => {
      const { ticket_id } = await write("Runs/GiveFeedback", { run_id, feedback: { note } });
      if (ticket_id) location.hash = toRecord(ticket_id);
    });
  return purpose === "ordinary" && [action("This was good", good), action("This was wrong", bad)];
}

/** @type {import("../app.js").Loader} */
export async function run({ path: [, id], query }) {
  const detail = await call("Runs/GetRunDetail", { id });
  const { transcript, result, feedback, children, run } = detail;
  const { binding, totals } = run;
  const only = query.get("only");
  const items = transcript.items.filter((item) => (only === "failures" ? hasFailed(item) : !only || item.tool_call));
  const most = shown(query, ITEMS);
  const title =
    excerpt(transcript.items.find(({ message }) => message?.role === "user")?.message?.text ?? "", 110) ||
    excerpt(transcript.items[0]?.step?.name ?? "", 110) ||
    short(binding.run_id);
  const lastUs = transcript.items.reduce((last, item) => Math.max(last, item.time_us), 0);
  const none = run.erased
    ? empty("Its text was erased", "The counts and the Outcome stay.")
    : empty("Nothing of this kind is recorded", "What the Run reports appears here as it comes.");
  const given = facts([
    ["Runtime", binding.runtime],
    ["Role", binding.role],
    ["Model", binding.model],
    [
      "Skills",
      skillsOf(run)
        .map(({ name, version }) => `${name} ${short(version)}`)
        .join(", "),
    ],
    ["Bound", binding.observed ? "No: it was seen afterwards, in a log or a trace" : "Yes, before its first turn"],
    ["Contract", detail.contract],
    ["Started by", link(binding.parent_run_id)],
    ["Goal", link(binding.goal_id)],
    ["Folder", transcript.directory],
    ["Session", transcript.source?.session],
    ...Object.entries(transcript.attributes),
  ]);
  const body = [
    heading({
      above: [h("a", { href: to(["runs"]) }, "Runs"), h("span.id", short(binding.run_id))],
      title,
      below: [
        outcomeOf(run),
        meta(
          binding.scope,
          binding.runtime,
          binding.purpose === "ordinary" ? "real work" : binding.purpose,
          when(run.started_us),
        ),
      ],
      actions: !run.erased && feedbackActions(binding),
    }),
    result &&
      (result.problem || result.detail) &&
      note(
        toneOf(result.outcome),
        [capital(spoken(result.outcome) || "result"), result.check && `: ${excerpt(result.check, 120)}`],
        passage(`${result.problem}\n${result.detail}`.trim()),
      ),
    feedback.map((one) =>
      note(
        one.good ? "good" : "warn",
        `${one.good ? "Good" : "Bad"} feedback${one.claimed ? ", as the agent's own claim" : ""}`,
        passage(one.note),
      ),
    ),
    (totals.tool_calls > 0 || tokens(totals) > 0) &&
      tiles([
        [
          "Tool calls",
          number(totals.tool_calls),
          `${number(totals.tool_errors)} failed, ${number(totals.missing_results)} without a result`,
        ],
        ["Tokens", compact(tokens(totals)), `${compact(totals.input_tokens)} in, ${compact(totals.output_tokens)} out`],
        ["Cost", cost(totals)],
        lastUs > run.started_us && ["Duration", duration(lastUs - run.started_us)],
      ]),
    card(
      "Timeline",
      items.length ? [timeline(detail, items.slice(0, most)), items.length > most && more(most)] : none,
      tabs("only", { Everything: "", Evidence: "evidence", Failures: "failures" }),
    ),
    children.length > 0 && card("Sub-agents", runTable(children)),
    card(
      "What it was given",
      padded(given),
      h("a", { href: to(["ledger"], { record: binding.run_id }) }, "Its events"),
    ),
  ];
  return { title, body };
}
