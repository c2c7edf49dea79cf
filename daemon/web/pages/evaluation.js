// What an Evaluation found: the gain, the evidence, and the tasks that were fixed and broken.

import { call, ifThere } from "../api.js";
import { h } from "../dom.js";
import { download } from "../parts/actions.js";
import { evidenceCurve, interval } from "../parts/charts.js";
import { badge, beside, card, facts, fold, link, more, padded, tiles } from "../parts/layout.js";
import { labelled } from "../parts/text.js";
import { current, shown } from "../route.js";
import { compact, count, money, number, points, short } from "../words.js";
import { tally } from "./release.js";

export const REASONS = new Map([
  ["futility", "the evidence went against the Candidate"],
  ["safety", "it fails a safety task that its parent meets"],
  ["out-of-tasks", "the tasks ran out"],
  ["out-of-budget", "the budget ran out"],
  ["outages", "more than a tenth of the pairs had an inconclusive Run"],
  ["not-comparable", "the two arms did not get the same model and request"],
  ["worse-in-shadow", "it did worse in the Shadow"],
  ["did-not-load", "it failed its check Run"],
  ["worse", "it is worse than its parent"],
  ["not-cheaper", "it is no worse, but costs no less"],
  ["task-not-met", "it failed a task, and the five-task preset needs them all"],
  ["no-gain", "it beats its parent on neither the original problem nor its neighbour"],
  ["marked-lower", "the judges marked it lower"],
]);
const [FIXED_SHOWN, BROKEN_SHOWN] = [6, 50];

/**
 * @param {v1.Cost | null} cost
 * @returns {[string, string, string]}
 */
function costTile(cost) {
  if (!cost?.measure) return ["Cost", "–", "a price is unknown"];
  const amount = (/** @type {number} */ value) =>
    cost.measure === "micro-usd" ? money(value) : `${number(value)} ${cost.measure}`;
  return [
    cost.measure === "bytes" ? "Cost, as size" : "Cost",
    amount(cost.candidate),
    `its parent: ${amount(cost.parent)}`,
  ];
}

/**
 * @param {v1.Pair} pair
 * @param {v1.SuiteTask | undefined} task
 */
async function answers(pair, task) {
  /** @type {(side: string, id: string) => Promise<HTMLElement>} */
  const arm = async (side, id) => {
    const { transcript, run, result } = await call("Runs/GetRunDetail", { id });
    const answer = transcript.items.findLast(({ message }) => message?.role === "assistant")?.message?.text;
    return h("", labelled(side, answer || result?.problem || "No answer"), h("p", badge(run.outcome), " ", link(id)));
  };
  const arms = await Promise.all([arm("Parent", pair.parent_run_id), arm("Candidate", pair.candidate_run_id)]);
  return [labelled("Input", task?.input), labelled("Expected", task?.expected), h(".arms", arms)];
}

/**
 * The tasks whose difference has this sign. An inconclusive Run neither fixes nor breaks one.
 * @param {v1.EvaluationReport} report
 * @param {v1.SuiteTask[]} tasks
 * @param {1 | -1} sign
 */
function changed({ gate_pairs, shadow_pairs }, tasks, sign) {
  const pairs = [...gate_pairs, ...shadow_pairs].filter(
    (pair) => !pair.affected && pair.parent_run_id && (pair.candidate_score - pair.parent_score) * sign > 0,
  );
  const most = shown(current().query, sign > 0 ? FIXED_SHOWN : BROKEN_SHOWN);
  const folds = pairs.slice(0, most).map((pair) => {
    const summary = [
      h("span.id", tasks[pair.task]?.id ?? `#${pair.task}`),
      h("span.preview"),
      h("span.quiet", shadow_pairs.includes(pair) ? "Shadow" : "gate"),
    ];
    return fold(pair.candidate_run_id, summary, () => answers(pair, tasks[pair.task]));
  });
  const none = padded(h("p.quiet", sign > 0 ? "It won no pair." : "It lost no pair."));
  return card(
    sign > 0 ? "Fixed" : "Broken",
    pairs.length ? [h(".folds", folds), pairs.length > most && more(most)] : none,
    badge(count(pairs.length, "task"), !pairs.length ? "plain" : sign > 0 ? "good" : "bad"),
  );
}

/** @param {v1.EvaluationPlan} plan */
export async function results(plan) {
  const [report, protocol] = await Promise.all([
    call("Evaluations/GetEvaluationReport", { id: plan.id }),
    ifThere(call("Learning/GetProtocol", { id: plan.protocol_id })),
  ]);
  const { gain, gate_pairs, shadow_pairs } = report;
  const { gate, shadow, check } = report.evaluation;
  const [tasks, margin] = [protocol?.tasks ?? [], plan.gate?.margin ?? 0];
  const verdict = (/** @type {v1.Standing | null} */ stage) =>
    stage ? badge(stage.verdict || "running") : h("span.quiet", "not begun");
  const rows = async () =>
    [...gate_pairs, ...shadow_pairs].map((pair, place) => ({
      task: tasks[pair.task]?.id ?? `#${pair.task}`,
      stage: place < gate_pairs.length ? "gate" : "shadow",
      parent: pair.parent_score,
      candidate: pair.candidate_score,
      inconclusive: `${pair.affected}`,
      parent_run: pair.parent_run_id,
      candidate_run: pair.candidate_run_id,
    }));
  const question = plan.five_task
    ? "The five-task preset, which makes no statistical claim"
    : margin
      ? `Is it at most ${Math.round(margin * 1e4) / 100} points worse${plan.cheaper ? ", and cheaper" : ""}?`
      : "Is it better?";
  /** @param {"parent_marks" | "candidate_marks"} side */
  const marks = (side) => number(gate_pairs.flatMap((pair) => pair[side]).reduce((sum, mark) => sum + mark, 0));
  const terms = facts([
    ["Question", question],
    ["Gate", [verdict(gate), gate && gate.pairs > 0 && ` ${tally(gate)}`]],
    [
      "Shadow",
      [verdict(shadow), shadow && ` ${plan.five_task ? `met ${shadow.wins} of ${shadow.pairs}` : tally(shadow)}`],
    ],
    ["Marks", plan.five_task && `${marks("candidate_marks")} against its parent's ${marks("parent_marks")}`],
    ["Check Run", verdict(check)],
    ["Unscored", gate && gate.affected > 0 && `${count(gate.affected, "pair")}, which never count for the Candidate`],
    ["Not counted", plan.seen_tasks.length > 0 && `${count(plan.seen_tasks.length, "task")} that its author had seen`],
    ["Run on", protocol?.protocol && `${protocol.protocol.runtime} ${protocol.protocol.model}`],
    ["Evidence", `${plan.evidence_class}, at attempt ${plan.attempt}`],
  ]);
  const isMeasured = gain && gate_pairs.length > 0;
  const cards = [
    tiles([
      isMeasured && [
        "Gain in points, at least",
        points(gain.lower),
        `${points(gain.observed)} observed, at most ${points(gain.upper)}`,
      ],
      !plan.five_task && ["Evidence", compact(gate?.evidence ?? 1), `it passes at ${number(plan.threshold)}`],
      [
        "Shadow",
        shadow ? `${shadow.wins} : ${shadow.losses}` : "–",
        shadow ? `won to lost, in ${count(shadow.pairs, "pair")}` : "not begun",
      ],
      costTile(report.cost),
    ]),
    beside(
      isMeasured &&
        card("Evidence", padded(evidenceCurve(gate_pairs, plan)), download(`pairs-${short(plan.id)}`, rows)),
      card(
        "The test",
        padded(terms, isMeasured && [h("h4", "Gain in points. Each bound is 95% sure"), interval(gain)]),
        link(plan.protocol_id),
      ),
    ),
    gate_pairs.length > 0 && [
      beside(changed(report, tasks, 1), changed(report, tasks, -1)),
      h(
        "p.quiet.footnote",
        "These tasks are held out. A Candidate that you write after opening them may fit them too well.",
      ),
    ],
  ];
  return { report, tasks, cards };
}
