// Decisions, and the court's other workflows: each step with what it gave, and the checkpoints that wait for a ruling.

import { call, listed, write } from "../api.js";
import { h } from "../dom.js";
import { action } from "../parts/actions.js";
import { ask, field } from "../parts/dialog.js";
import {
  badge,
  card,
  command,
  empty,
  fold,
  heading,
  link,
  meta,
  more,
  note,
  padded,
  row,
  tabs,
  tiles,
  toneOf,
  when,
} from "../parts/layout.js";
import { outline, parsed, passage } from "../parts/text.js";
import { shown, to } from "../route.js";
import { compact, cost, count, duration, excerpt, number, short, spoken, tokens, typed } from "../words.js";

/** @param {v1.Workflow} workflow */
const statusOf = ({ status }) => badge(status, status === "waiting" ? "warn" : undefined);

/** @type {import("../app.js").Loader} */
export async function decisions({ query }) {
  const name = query.has("all") ? "" : "decide";
  const { entries, hasMore } = await listed("Workflows/ListWorkflows", "workflows", { name }, shown(query, 25));
  const rows = entries.map((one) => {
    const detail = meta(one.scope, !name && one.label.name, count(one.steps.length, "step"), when(one.started_us));
    const [href, end] = [to(["decisions", one.goal_id]), h("span.quiet", cost(one.spent))];
    return row({ key: one.goal_id, href, title: excerpt(one.request, 200), mark: statusOf(one), detail, end });
  });
  const none = empty(
    "Nothing was put to the court yet",
    "It drafts options, reviews them and plans the chosen one, and stops for your ruling on the way.",
    'tianwen decide "Should we move to Postgres?"',
  );
  const body = [
    heading({ title: "Decisions", below: "What was put to the court, newest first." }),
    tabs("all", { Decisions: "", "Every request": "1" }),
    h(".card", rows.length ? rows : none, hasMore && more(entries.length)),
  ];
  return { title: "Decisions", body };
}

/**
 * @param {string} goal_id
 * @param {v1.WorkflowStep} step
 */
function checkpoint(goal_id, { number, text }) {
  const choices = text.choices.map(({ id, label }) => {
    const question = {
      title: `${text.title}: ${label}`,
      content: field("comment", "A comment, which the next role reads", { rows: 3 }),
      confirm: "Rule",
    };
    const rule = () =>
      ask(question, ({ comment }) =>
        write("Goals/AnswerQuestion", { goal_id, task: number, text: `${id} ${comment}`.trim() }),
      );
    return action(/^\d+$/.test(id) ? `${id}. ${label}` : label || id, rule, { of: `${goal_id} ${number}` });
  });
  return note("warn", `Your ruling: ${text.title}`, markdown(text.instructions), h(".actions", choices));
}

/**
 * Headings and lists, which is all that the court's own reports use. The rest stays text.
 * @param {string} text
 */
function markdown(text) {
  const lines = text.split("\n").map((line) => {
    const [, hashes, bullet, rest] = line.match(/^(?:(#{1,4}) |(\s*)[-*] )?(.*)$/s) ?? [];
    const words = rest.split(/\*\*(.+?)\*\*/).map((part, place) => {
      const plain = part.replace(/\\([!-/:-@[-`{-~])/g, "$1");
      return place % 2 ? h("b", plain) : plain;
    });
    return rest.trim() && h(hashes ? "h3" : bullet === undefined ? "p" : `p.point.${bullet ? "inner" : ""}`, words);
  });
  return h(".report", lines);
}

/** @param {v1.WorkflowStep} step */
function ruling({ text, output, end }) {
  const [id, ...comment] = output.split(" ");
  const chosen = text.choices.find((choice) => choice.id === id)?.label;
  return end?.automatic
    ? "passed in advance"
    : chosen
      ? [chosen, comment.join(" ")].filter(Boolean).join(": ")
      : output;
}

/** @param {v1.WorkflowStep} step */
function stepEntry(step) {
  const { number, type, status, text, output, end, started_us, ended_us } = step;
  const isCheckpoint = type === "question";
  const state =
    end?.verdict === "reject"
      ? badge("returned", "warn")
      : status !== "done" &&
        badge(end?.failure && status === "failed" ? `${end.failure} failure` : status, toneOf(status));
  const summary = [
    h("b", text.title),
    h("span.preview", isCheckpoint ? ruling(step) : step.label.role),
    state,
    h("span.quiet", isCheckpoint ? "checkpoint" : ended_us > 0 && duration(ended_us - started_us)),
  ];
  const inside = () => {
    const value = parsed(output);
    return isCheckpoint
      ? markdown(text.instructions)
      : [value ? outline(value) : passage(output), meta(step.run && link(step.run.binding.run_id))];
  };
  const kind = status === "failed" ? "failed" : isCheckpoint ? "checkpoint" : status === "done" ? "tool" : "step";
  return h(
    `li.${kind}`,
    { "data-key": number },
    h("time"),
    h(".entry", { style: "--depth: 0" }, fold(`${number} ${status}`, summary, inside)),
  );
}

/** @type {import("../app.js").Loader} */
export async function decision({ path: [, id] }) {
  const one = await call("Workflows/GetWorkflow", { id });
  const { goal_id, status, steps, label, spent, report } = one;
  const isOver = status === "done" || status === "abandoned";
  const asking = isOver ? [] : steps.filter((step) => step.status === "asking");
  const question = {
    title: "Abandon this?",
    content: h("p", "It cannot be resumed. What its steps have done stays."),
    confirm: "Abandon",
    isGrave: true,
  };
  const abandon = () => ask(question, () => write("Goals/CancelGoal", { goal_id }));
  const halted =
    status === "waiting" ? "Your ruling is recorded" : status === "failed" ? "It has failed" : `It was ${status}`;
  const title = excerpt(one.request, 160);
  const body = [
    heading({
      above: [h("a", { href: to(["decisions"]) }, "Decisions"), h("span.id", short(goal_id))],
      title,
      below: [
        statusOf(one),
        label.dry_run && badge("dry-run"),
        meta(one.scope, label.name, one.winner && `won by ${one.winner}`, when(one.started_us)),
      ],
      actions: !isOver && action("Abandon", abandon),
    }),
    asking.map((step) => checkpoint(goal_id, step)),
    !isOver &&
      status !== "running" &&
      asking.length === 0 &&
      note(
        status === "waiting" ? "busy" : toneOf(status),
        halted,
        status !== "waiting" && passage(report),
        h("p", "This goes on from here, in its project:"),
        command(typed("resume", short(goal_id))),
      ),
    tiles([
      ["Steps", number(steps.length), count(steps.filter((step) => step.type === "question").length, "checkpoint")],
      ["Tokens", compact(tokens(spent))],
      ["Cost", cost(spent)],
      one.outcome && one.outcome !== "inconclusive" ? ["Its checks", spoken(one.outcome)] : null,
    ]),
    status === "done" &&
      report &&
      card("Report", h(".padded.tall", { tabindex: 0 }, label.name === "decide" ? markdown(report) : passage(report))),
    steps.length > 0 && card("Steps", h("ol.timeline", steps.map(stepEntry))),
    title !== one.request && card("Request", padded(passage(one.request))),
  ];
  return { title, body };
}
