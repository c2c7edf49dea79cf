// Where a Skill's Candidates and releases stand, for the pages that show them.

import { call, ifThere, listed } from "../api.js";
import { h } from "../dom.js";
import { badge, meta, row } from "../parts/layout.js";
import { toRecord } from "../route.js";
import { authorOf, count, short, version } from "../words.js";

/** @typedef {NonNullable<Awaited<ReturnType<typeof recordOf>>>} SkillRecord */

/**
 * A Skill's moves, Candidates and Evaluations, each oldest first. A log can name a Skill that is not registered.
 * @param {v1.SkillRef} skill
 */
export async function recordOf(skill) {
  const [history, candidates, evaluations] = await Promise.all([
    ifThere(call("Skills/GetSkillHistory", skill)),
    listed("Learning/ListCandidates", "candidates", { skill }),
    listed("Evaluations/ListEvaluations", "evaluations", { skill }),
  ]);
  if (!history) return null;
  const { moves } = history;
  return {
    skill,
    moves,
    pointer: moves[moves.length - 1].move.pointer,
    candidates: candidates.entries,
    evaluations: evaluations.entries,
  };
}

/**
 * @param {SkillRecord} record
 * @param {v1.Candidate} candidate
 */
export const newestEvaluation = ({ evaluations }, { id }) =>
  evaluations.findLast(({ plan }) => plan.candidate_id === id);

/**
 * The first stage that did not pass, or else the gate.
 * @param {v1.Evaluation} evaluation
 */
export const deciding = ({ gate, shadow, check }) =>
  [gate, shadow, check].find((stage) => stage?.verdict && stage.verdict !== "pass") ?? gate;

/**
 * @param {SkillRecord} record
 * @param {v1.Candidate} candidate
 */
export function stateOf(record, candidate, evaluation = newestEvaluation(record, candidate)) {
  const { pointer, moves } = record;
  if (pointer.version === candidate.version) return "active";
  const left = moves.findLast(({ move }) => move.from_version === candidate.version);
  if (left) return left.move.kind === "rollback" ? "rolled-back" : "released";
  if (!evaluation) return "draft";
  const verdict = deciding(evaluation)?.verdict;
  if (evaluation.declined_at || verdict === "reject") return "rejected";
  if (verdict === "inconclusive") return verdict;
  if (evaluation.plan.parent_version !== pointer.version) return "overtaken";
  return evaluation.shadow?.verdict === "pass" ? "passed" : "evaluating";
}

/** @param {{ wins: number, losses: number, pairs: number }} standing */
export const tally = ({ wins, losses, pairs }) => `${wins} won and ${losses} lost in ${count(pairs, "pair")}`;

/**
 * Newest first.
 * @param {v1.Candidate[]} candidates
 * @param {SkillRecord} record
 */
export function candidateRows(candidates, record) {
  return candidates.toReversed().map((candidate) => {
    const gate = newestEvaluation(record, candidate)?.gate;
    const detail = meta(`by ${authorOf(candidate.author)}`, gate && gate.pairs > 0 && tally(gate));
    return row({
      key: candidate.id,
      href: toRecord(candidate.id),
      title: h("span.id", short(candidate.id)),
      mark: badge(stateOf(record, candidate)),
      detail,
    });
  });
}

/**
 * Why the watch proposes a Rollback, or has made one.
 * @param {v1.Watch} watch
 */
export function alarm({ lost_grounds: [lost], canary, rolled_back, parent_version }) {
  if (lost?.released) return `all the feedback behind ${version(lost.released)} was retracted`;
  if (canary)
    return `the canary found ${version(canary.pointer)} worse than ${short(canary.parent_version)}${rolled_back ? ", and rolled it back" : ""}`;
  return `it does worse than ${short(parent_version)} did, though the work may have changed since`;
}
