// A Candidate, with all that a person needs to approve or reject it.

import { call, ifThere, write } from "../api.js";
import { linesOf } from "../diff.js";
import { h } from "../dom.js";
import { action, errand } from "../parts/actions.js";
import { ask, reason } from "../parts/dialog.js";
import { badge, card, command, empty, facts, heading, link, meta, note, padded, skillLink } from "../parts/layout.js";
import { diff, passage } from "../parts/text.js";
import { to, toRecord } from "../route.js";
import { authorOf, capital, count, points, short, spoken, typed } from "../words.js";
import { REASONS, results } from "./evaluation.js";
import { deciding, newestEvaluation, recordOf, stateOf, tally } from "./release.js";

/** A shorter input may well be in a Skill by chance. */
const TELLING_BYTES = 20;
const FLAGS = new Map([
  ["secret", "It copies a place where a secret was masked."],
  ["permissions", "It may widen the Skill's permissions."],
  ["script", "It adds a script."],
  ["url", "It adds a URL."],
  ["agent", "An agent proposed it."],
]);

/** @param {v1.Candidate} candidate */
const safetyRuns = ({ version }) =>
  h("a", { href: to(["runs"], { version, purpose: "safety" }) }, "Its Runs on the safety tasks");

/**
 * @param {v1.Candidate} candidate
 * @param {v1.Evaluation | undefined} evaluation
 */
function warnings(candidate, evaluation) {
  const lines = candidate.flags.map((flag) => FLAGS.get(flag) ?? `It is flagged: ${spoken(flag)}.`);
  if (evaluation?.safety_doubt) lines.push("It failed a safety task, though not clearly more often than its parent.");
  return (
    lines.length > 0 &&
    note(
      "warn",
      "Look at this before you approve",
      h("p", lines.join(" ")),
      evaluation?.safety_doubt && safetyRuns(candidate),
    )
  );
}

/**
 * @param {v1.Candidate} candidate
 * @param {v1.EvaluationReport} report
 * @param {boolean} isApproved
 */
function decision(candidate, { evaluation, gain }, isApproved) {
  const { plan, gate, declined_at } = evaluation;
  const { scope, name } = plan.skill;
  const words = {
    done: `${name} is promoted.`,
    title: "Approved, with one step left",
    why: "One Run has to confirm that the version loads, and the daemon runs no agent.",
  };
  const promote = () => errand("promote", scope, name, words);
  const approve = async () => {
    const gained = gain ? `, for a gain of at least ${points(gain.lower)} points` : "";
    const found = `It passed the gate${gate ? ` with ${tally(gate)}` : ""}${gained}.`;
    const content = [
      h("p", `${found} After one check Run, new Runs of ${name} get it. You can roll it back at any time.`),
      warnings(candidate, evaluation),
    ];
    const authorize = () => write("Release/Authorize", { kind: "AUTHORIZATION_KIND_APPROVAL", evaluation_id: plan.id });
    if (await ask({ title: `Promote version ${short(candidate.version)}?`, content, confirm: "Approve" }, authorize))
      await promote();
  };
  const content = [h("p", `${name} stays as it is, and the next draft looks for another change.`), reason()];
  const reject = () =>
    ask({ title: "Reject this Candidate?", content, confirm: "Reject", isGrave: true }, ({ reason }) =>
      write("Release/Decline", { evaluation_id: plan.id, reason }),
    );
  const needs = "approver";
  if (declined_at) return action("Approve after all", approve, { needs });
  const yes = action(isApproved ? "Promote" : "Approve", isApproved ? promote : approve, {
    style: "primary",
    needs,
    of: plan.id,
  });
  return [action("Reject", reject, { needs }), yes];
}

/**
 * @param {string} state
 * @param {v1.Candidate} candidate
 * @param {v1.EvaluationReport | undefined} report
 * @param {boolean} isApproved
 */
function standing(state, candidate, report, isApproved) {
  const { skill } = candidate;
  const next = (/** @type {string} */ step) => command(typed(step, skill.name));
  if (state === "active")
    return note("good", "This is the active version", h("p", "New Runs of ", skillLink(skill), " get it."));
  if (state === "overtaken")
    return note("plain", "Its parent is no longer the active version", h("p", "So it cannot be promoted as it is."));
  if (state === "passed" && isApproved)
    return note(
      "busy",
      "Approved",
      h("p", "What is left is one check Run, and then the pointer moves."),
      next("promote"),
    );
  if (state === "evaluating")
    return note(
      "busy",
      "Its test is not finished",
      h("p", "The results appear here as they come. If nothing is working on it:"),
      next("improve"),
    );
  if (!report || !["rejected", "inconclusive"].includes(state)) return null;
  if (report.evaluation.declined_at)
    return note("bad", "It passed, and a person rejected it", passage(report.declined_because));
  const why = deciding(report.evaluation)?.reason ?? "";
  const settle =
    report.more_tasks > 0 && h("p", `About ${count(report.more_tasks, "more task")} would likely settle it.`);
  return note(
    state === "rejected" ? "bad" : "warn",
    `${capital(state)}: ${REASONS.get(why) ?? spoken(why)}`,
    settle,
    why === "safety" && safetyRuns(candidate),
  );
}

/**
 * Whoever gets the Skill can read the tasks that it quotes.
 * @param {v1.SkillFiles} before
 * @param {v1.SkillFiles} after
 * @param {v1.SuiteTask[]} tasks
 */
function quotes(before, after, tasks) {
  const plain = (/** @type {string} */ text) => text.trim().replace(/\s+/g, " ").toLowerCase();
  const [old, now] = [before, after].map(({ files }) => plain(files.flatMap((file) => linesOf(file) ?? []).join(" ")));
  const inputs = tasks.map((task) => plain(task.input)).filter((input) => now.includes(input) && !old.includes(input));
  const quoted = inputs.filter((input) => new TextEncoder().encode(input).length >= TELLING_BYTES).length;
  return quoted > 0 && `It quotes ${count(quoted, "task")} of the suite, which whoever gets the Skill can read`;
}

/** @param {v1.Candidate} candidate */
async function grounds({ case_id, lesson_id, ticket_id, based_on }) {
  if (!case_id) return null;
  const [found, ticket, left] = await Promise.all([
    call("Learning/GetCase", { id: case_id }),
    call("Tickets/GetTicket", { id: ticket_id }),
    call("Watches/GetGrounds", { id: case_id }),
  ]);
  const learned = found.lessons.find(({ lesson }) => lesson?.id === lesson_id);
  const finding = found.attributions.find(({ attribution }) => attribution?.id === learned?.lesson?.attribution_id);
  const lines = facts([
    ["Ticket", h("a", { href: toRecord(ticket_id) }, ticket.title || short(ticket_id))],
    [
      "Case",
      `${count(left.failing_runs, "failing Run")}, and ${found.case?.counterevidence_run_ids.length} that were met`,
    ],
    [
      "Retracted",
      left.retracted_run_ids.length > 0 &&
        `The feedback on ${count(left.retracted_run_ids.length, "Run")}${left.lost ? ", which leaves it no grounds" : ""}`,
    ],
    ["Cause", finding?.reasoning],
    ["Lesson", learned?.text?.claim],
    ["Applies", learned?.text?.applies_when],
    ["Does not apply", learned?.text?.does_not_apply_when],
    ["Builds on", link(based_on)],
  ]);
  return card("Why it was written", padded(lines));
}

/**
 * @param {string} id
 * @param {string} [evaluationId] By default its newest.
 */
async function page(id, evaluationId) {
  const one = await call("Learning/GetCandidate", { id });
  const { skill } = one;
  const tested = recordOf(skill).then(async (record) => {
    if (!record) throw new Error(`scope ${skill.scope} has no Skill ${skill.name}`);
    const plan = (record.evaluations.find(({ plan }) => plan.id === evaluationId) ?? newestEvaluation(record, one))
      ?.plan;
    return { record, ...(plan && (await results(plan))) };
  });
  const [{ record, report, tasks = [], cards }, { authorizations }, before, after, origin] = await Promise.all([
    tested,
    call("Release/ListAuthorizations", skill),
    ifThere(call("Skills/GetVersion", { id: one.parent_version })),
    ifThere(call("Skills/GetVersion", { id: one.version })),
    grounds(one),
  ]);
  const evaluation = report?.evaluation;
  const state = stateOf(record, one, evaluation);
  const isApproved = authorizations.some(
    (given) => given.kind === "approval" && given.evaluation_id === evaluation?.plan.id,
  );
  const isUndecided =
    evaluation?.shadow?.verdict === "pass" &&
    one.parent_version === record.pointer.version &&
    after &&
    !record.moves.some(({ move }) => move.pointer.version === one.version);
  const title = `${skill.name}: ${short(one.parent_version)} → ${short(one.version)}`;
  const body = [
    heading({
      above: [h("a", { href: to(["skills"]) }, "Skills"), skillLink(skill), h("span.id", short(one.id))],
      title,
      below: [
        badge(state === "passed" ? (isApproved ? "approved" : "needs-approval") : state),
        meta(skill.scope, `written by ${authorOf(one.author)}`),
      ],
      actions: report && isUndecided && decision(one, report, isApproved),
    }),
    standing(state, one, report, isApproved),
    warnings(one, evaluation),
    cards ??
      (state === "draft" &&
        h(
          ".card",
          empty(
            "Not evaluated",
            "This drafts and tests the Skill's next change, or the edit in its folder.",
            typed("improve", skill.name),
          ),
        )),
    card(
      "Change",
      before && after ? diff(before, after) : empty("Its text was erased", "It can no longer be promoted."),
      before && after && quotes(before, after, tasks),
    ),
    origin,
  ];
  return { title, body };
}

/** @type {import("../app.js").Loader} */
export const candidate = ({ path: [, id] }) => page(id);

/** @type {import("../app.js").Loader} */
export async function evaluation({ path: [, id] }) {
  const { plan } = await call("Evaluations/GetEvaluation", { id });
  if (plan.candidate_id) return page(plan.candidate_id, plan.id);
  const title = `${plan.skill.name} ${plan.rival ? `on ${plan.rival.runtime}` : "against no Skill"}`;
  return {
    title,
    body: [heading({ above: [skillLink(plan.skill), short(plan.id)], title }), (await results(plan)).cards],
  };
}
