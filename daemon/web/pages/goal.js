// Goals: the plan as a graph, what has happened, and the owner's say.

import { call, listed, write } from "../api.js";
import { h } from "../dom.js";
import { action } from "../parts/actions.js";
import { meter } from "../parts/charts.js";
import { ask, field, toast } from "../parts/dialog.js";
import { graph } from "../parts/graph.js";
import {
  badge,
  card,
  command,
  empty,
  facts,
  fold,
  heading,
  link,
  meta,
  more,
  note,
  padded,
  row,
  tiles,
  toneOf,
  when,
} from "../parts/layout.js";
import { labelled, passage } from "../parts/text.js";
import { here, redirect, shown, to, toRecord } from "../route.js";
import { capital, compact, cost, count, duration, excerpt, money, short, spoken, tokens, typed } from "../words.js";

const HOLDS = new Map([
  ["budget", "its budget is spent"],
  ["fault", "something has to be mended"],
  ["question", "all that is left waits for your answer"],
  ["no-progress", "it keeps failing, and needs your guidance"],
  ["no-plan", "the Planner gave no valid plan"],
]);
/** A large graph is shown from a little before its first open Task. */
const [WINDOW, LOOK_BACK] = [40, 10];
const NOTICES = 20;

/** @param {v1.Goal} goal */
const progress = ({ done, tasks, failed, dropped }) =>
  meter(done, tasks - failed - dropped, "good", `${done} of ${count(tasks - failed - dropped, "Task")}`);

/** @param {v1.GoalDetail} detail */
export function goalRow({ goal, charter }) {
  const waits = HOLDS.get(goal.hold) ?? (goal.asking.length > 0 && `asks ${count(goal.asking.length, "question")}`);
  return row({
    key: goal.goal_id,
    href: toRecord(goal.goal_id),
    title: excerpt(charter.objective, 200),
    mark: badge(goal.status),
    detail: meta(goal.terms.scope, waits, when(goal.started_us)),
    end: !goal.is_workflow && progress(goal),
  });
}

/** @type {import("../app.js").Loader} */
export async function goals({ query }) {
  const { entries, hasMore } = await listed("Goals/ListGoals", "goals", {}, shown(query));
  const none = empty(
    "No Goals yet",
    "Give an objective in a project. It is planned, worked on and checked, and you can steer it from here.",
    'tianwen goal "Make the tests pass"',
  );
  return {
    title: "Goals",
    body: [
      heading({ title: "Goals", below: "Long work, planned as a graph of Tasks." }),
      h(".card", entries.length ? entries.map(goalRow) : none, hasMore && more(entries.length)),
    ],
  };
}

/** @param {v1.Goal} goal */
function resume({ goal_id, hold, terms: { budget } }) {
  if (hold !== "budget" || !budget) return write("Goals/ResumeGoal", { goal_id });
  /** @type {(name: string, label: string, value: number) => HTMLElement} */
  const limit = (name, label, value) =>
    field(name, label, { type: "number", min: 0, step: "any", value, required: true });
  const content = [
    h("p", "These are limits on the whole Goal. 0 sets none."),
    limit("tokens", "Tokens", budget.tokens),
    limit("usd", "US dollars", budget.micro_usd / 1e6),
    limit("minutes", "Minutes", budget.seconds / 60),
  ];
  return ask({ title: "Resume with a larger budget", content, confirm: "Resume" }, ({ tokens, usd, minutes }) =>
    write("Goals/ResumeGoal", {
      goal_id,
      budget: { tokens: Math.ceil(+tokens), micro_usd: Math.ceil(+usd * 1e6), seconds: Math.ceil(+minutes * 60) },
    }),
  );
}

/** @param {v1.Goal} goal */
function controls(goal) {
  const { goal_id, status } = goal;
  if (status === "completed" || status === "cancelled") return null;
  const words = (/** @type {string} */ label) => field("text", label, { rows: 4, required: true });
  const guide = async () =>
    (await ask(
      { title: "Guide the Planner", content: words("Advice for what comes next"), confirm: "Send" },
      ({ text }) => write("Goals/GuideGoal", { goal_id, text }),
    )) && toast("The Planner reads it at its next turn.");
  const retarget = () =>
    ask(
      {
        title: "Redirect this Goal",
        content: [
          h("p", "Every Task that is not settled is dropped, and the Planner sets new criteria."),
          words("The new objective"),
        ],
        confirm: "Redirect",
        isGrave: true,
      },
      ({ text }) => write("Goals/RedirectGoal", { goal_id, charter: { objective: text } }),
    );
  const cancel = () =>
    ask(
      {
        title: "End this Goal?",
        content: h("p", "It cannot be resumed. What its Tasks have done stays."),
        confirm: "End it",
        isGrave: true,
      },
      () => write("Goals/CancelGoal", { goal_id }),
    );
  return [
    action("Guide", guide),
    action("Redirect", retarget),
    action("Cancel Goal", cancel),
    status === "running" && action("Pause", () => write("Goals/PauseGoal", { goal_id })),
    status === "paused" && action("Resume", () => resume(goal), { style: "primary" }),
  ];
}

/** @param {v1.Task} task */
function question({ node: { goal_id, number, type }, text }) {
  const asked = { goal_id, task: number };
  const answer = () =>
    ask(
      { title: text.title, content: field("text", "Your answer", { rows: 4, required: true }), confirm: "Answer" },
      ({ text }) => write("Goals/AnswerQuestion", { ...asked, text }),
    );
  /** @type {(text: string, outcome: "OUTCOME_MET" | "OUTCOME_NOT_MET") => HTMLElement} */
  const verdict = (text, outcome) =>
    action(text, () => write("Goals/AnswerQuestion", { ...asked, text, outcome }), { of: `${number}` });
  const buttons =
    type === "criterion"
      ? [verdict("Yes", "OUTCOME_MET"), verdict("No", "OUTCOME_NOT_MET")]
      : action("Answer", answer, { style: "primary", of: `${number}` });
  return note(
    "warn",
    `${type === "criterion" ? "Does this hold? " : ""}${text.title}`,
    passage(text.instructions),
    h(".actions", buttons),
  );
}

/** @param {v1.Task[]} tasks */
function plan(tasks) {
  const parts = Map.groupBy(tasks, ({ node }) => node.parent);
  const work = tasks.filter(({ node }) => node.type !== "criterion");
  const ends = work.filter(
    ({ node }) => !node.parent && !work.some((other) => other.node.depends_on.includes(node.number)),
  );
  /** @type {(task: v1.Task) => import("../parts/graph.js").Vertex[]} A sub-Goal comes after its parts. */
  const drawn = ({ node, text, status, run_ids }) => {
    const own = parts.get(node.number) ?? [];
    const after = [...node.depends_on, ...(node.type === "criterion" ? ends : own).map((task) => task.node.number)];
    const kind = `t${node.number}${node.type === "work" ? "" : ` ${spoken(node.type)}`}`;
    const href = run_ids.length ? toRecord(run_ids[run_ids.length - 1]) : undefined;
    return [
      ...own.flatMap(drawn),
      {
        id: `${node.number}`,
        after: after.map(String),
        kind,
        title: text.title,
        tone: toneOf(status),
        state: status,
        href,
      },
    ];
  };
  return graph(tasks.filter(({ node }) => !tasks.some((other) => other.node.number === node.parent)).flatMap(drawn));
}

/** @param {v1.Task} task */
function taskFold({ node, text, status, run_ids, answer }) {
  const inside = () => [
    passage(text.instructions),
    labelled("Check", text.check),
    labelled("Answer", answer),
    facts([
      ["Writes", text.writes.join(", ")],
      ["Runs", run_ids.length > 0 && meta(...run_ids.map(link))],
    ]),
  ];
  return fold(
    `${node.number} ${status}`,
    [h("span.id.quiet", `t${node.number}`), h("span.preview.ink", text.title), badge(status)],
    inside,
  );
}

/**
 * @param {v1.ListNoticesResponseEntry[]} notices
 * @param {v1.Task[]} tasks
 */
function noticeList(notices, tasks) {
  const find = (/** @type {number} */ number) => tasks.find(({ node }) => node.number === number);
  const titled = (/** @type {number} */ number) => `t${number} ${excerpt(find(number)?.text.title ?? "", 70)}`;
  const entries = notices
    .toReversed()
    .map(({ notice: { kind, status, hold, newest, current, done, planned }, time_us }) => {
      const result = kind === "asked" ? "asking" : find(newest)?.status;
      const what =
        kind === "halted"
          ? [status, HOLDS.get(hold)].filter(Boolean).join(": ")
          : newest
            ? `${result ?? "settled"}: ${titled(newest)}`
            : "work began";
      return h(
        `li.${toneOf(kind === "halted" ? status : (result ?? ""))}`,
        h("p", capital(what)),
        meta(
          when(time_us),
          `${done} of ${planned}`,
          current.length > 0 && `then at work on ${current.map((number) => `t${number}`).join(", ")}`,
        ),
      );
    });
  return h("ol.history", entries);
}

/** @type {import("../app.js").Loader} */
export async function goal({ path: [, id], query }) {
  const { goal, charter, guidance, notes, held_because } = await call("Goals/GetGoalDetail", { id });
  const { goal_id, status, spent, terms } = goal;
  if (goal.is_workflow) return redirect(to(["decisions", goal_id]));
  const from = Number(query.get("from")) || Math.max(1, Math.min(goal.first_open - LOOK_BACK, goal.tasks - WINDOW + 1));
  const [{ tasks, next_page }, { tasks: questions }, { notices }] = await Promise.all([
    call("Goals/ListTasks", { goal_id, from, page: { size: WINDOW } }),
    // No Task has the number 0, which keeps an empty list from meaning all.
    call("Goals/ListTasks", { goal_id, numbers: [...goal.asking, 0] }),
    call("Goals/ListNotices", { goal_id, after: Math.max(0, goal.notices - NOTICES) }),
  ]);
  const { tokens: mostTokens = 0, micro_usd = 0, seconds = 0 } = terms.budget ?? {};
  const paging = [
    from > 1 && h("a", { href: here({ from: Math.max(1, from - WINDOW) }) }, "Earlier Tasks"),
    next_page && h("a", { href: here({ from: from + WINDOW }) }, "Later Tasks"),
  ];
  const isIdle = status === "running" && goal.running.length === 0 && questions.length === 0;
  const criteria = charter.criteria.map(({ text, check }) =>
    h("p", text, " ", check ? h("code", check) : h("span.quiet", "(you decide)")),
  );
  const grants = Object.entries(terms.grants ?? {}).flatMap(([name, isGiven]) => (isGiven ? [name] : []));
  const title = excerpt(charter.objective, 160);
  const body = [
    heading({
      above: [h("a", { href: to(["goals"]) }, "Goals"), h("span.id", short(goal_id))],
      title,
      below: [badge(status), meta(terms.scope, when(goal.started_us))],
      actions: controls(goal),
    }),
    HOLDS.has(goal.hold) &&
      goal.hold !== "question" &&
      note("warn", `${capital(status)}: ${HOLDS.get(goal.hold)}`, passage(held_because)),
    questions.map(question),
    tiles([
      ["Progress", progress(goal), goal.failed > 0 && `${goal.failed} failed`],
      ["Tokens", compact(tokens(spent)), mostTokens > 0 && `of ${compact(mostTokens)}`],
      ["Cost", cost(spent), micro_usd > 0 && `of ${money(micro_usd)}`],
      ["Time at work", duration(goal.busy_us), seconds > 0 && `of ${duration(seconds * 1e6)}`],
    ]),
    card(
      "Plan",
      tasks.length ? plan(tasks) : empty("There is no plan yet", "The Planner's Tasks appear here."),
      paging,
    ),
    h(
      ".beside.ragged",
      tasks.length > 0 && card("Tasks", h(".folds", tasks.map(taskFold))),
      notices.length > 0 && card("Notices", noticeList(notices, tasks)),
    ),
    card(
      "Terms",
      padded(
        facts([
          ["Objective", title !== charter.objective && passage(charter.objective)],
          ["Criteria", criteria.length > 0 && criteria],
          ["Agents may", ["read", ...grants].join(", ")],
          ["Your guidance", guidance.length > 0 && guidance.map((text) => passage(text))],
          ["Planner's notes", passage(notes)],
          ["Planner's Run", link(goal.planner_run_id)],
          ["If no worker is at it", isIdle && command(typed("goal", "resume", short(goal_id)))],
        ]),
      ),
    ),
  ];
  return { title, body };
}
