// Skills: which version is active, how each has done, and the way back.

import { call, listed, Problem, write } from "../api.js";
import { h } from "../dom.js";
import { action, errand } from "../parts/actions.js";
import { meter } from "../parts/charts.js";
import { ask, reason } from "../parts/dialog.js";
import {
  badge,
  card,
  empty,
  heading,
  link,
  meta,
  more,
  note,
  row,
  table,
  tabs,
  toneOf,
  when,
} from "../parts/layout.js";
import { shown, to, toSkill } from "../route.js";
import { capital, count, number, percent, short, typed, version } from "../words.js";
import { blame, lineage } from "./lineage.js";
import { alarm, candidateRows, recordOf, tally } from "./release.js";

/** @typedef {import("./release.js").SkillRecord} SkillRecord */

/** @type {import("../app.js").Loader} */
export async function skills({ query }) {
  const { entries, hasMore } = await listed("Skills/ListSkills", "skills", {}, shown(query, 200));
  const entry = (/** @type {v1.Pointer} */ pointer) =>
    row({
      key: pointer.name,
      href: toSkill(pointer),
      title: pointer.name,
      mark: pointer.ungated && badge("ungated"),
      end: h("span.id.quiet", version(pointer)),
    });
  const scopes = [...Map.groupBy(entries, (pointer) => pointer.scope)].map(([scope, pointers]) =>
    card(scope, pointers.map(entry)),
  );
  const none = h(
    ".card",
    empty(
      "No Skills yet",
      "In a project, these find its Skills and register one.",
      "tianwen init",
      "tianwen skill add PATH",
    ),
  );
  return {
    title: "Skills",
    body: [
      heading({ title: "Skills", below: "The version that new Runs get, in each scope." }),
      entries.length ? scopes : none,
      hasMore && more(entries.length),
    ],
  };
}

/**
 * @param {SkillRecord} record
 * @param {v1.Watch} watch
 */
function actions({ skill, pointer, moves }, watch) {
  const [needs, expected_revision] = [/** @type {const} */ ("approver"), pointer.revision];
  const words = {
    done: `The folder of ${skill.name} follows.`,
    title: "The pointer has moved, and its folder has not",
    why: "An agent that reads the Skill from its folder still gets the old version.",
  };
  /** @type {(name: "Release/Rollback" | "Release/Restore", confirm: string, target: string) => () => Promise<void>} */
  const move = (name, confirm, target) => async () => {
    const content = [
      h(
        "p",
        `New Runs of ${skill.name} get version ${short(target)}. Runs under way keep theirs, and no history is lost.`,
      ),
      reason(),
    ];
    const question = { title: `${confirm} ${skill.name}?`, content, confirm, isGrave: name === "Release/Rollback" };
    if (await ask(question, ({ reason }) => write(name, { skill, expected_revision, reason })))
      await errand("sync", skill.scope, skill.name, words);
  };
  const keep = () =>
    ask(
      {
        title: "Keep this version?",
        content: [h("p", "The watch ends, and every Run gets this version."), reason()],
        confirm: "Keep",
      },
      ({ reason }) => write("Watches/KeepVersion", { skill, expected_revision, reason }),
    );
  const last = moves[moves.length - 1].move;
  return [
    (watch.proposes_rollback || watch.rolled_back) && action("Keep this version", keep, { needs }),
    ["rollback", "withdrawal"].includes(last.kind) &&
      action("Restore", move("Release/Restore", "Restore", last.from_version), { needs }),
    watch.parent_version &&
      action("Roll back", move("Release/Rollback", "Roll back", watch.parent_version), {
        needs,
        style: watch.proposes_rollback ? "primary" : undefined,
      }),
  ];
}

/** @param {v1.Watch} watch */
function watchNote(watch) {
  const counted = watch.count?.pairs && h("p", `${tally(watch.count)}, against the version before it.`);
  if (watch.proposes_rollback || watch.rolled_back)
    return note(watch.rolled_back ? "warn" : "bad", capital(alarm(watch)), counted || null);
  const share = watch.canary?.terms?.percent;
  return (
    Boolean(share) && watch.state === "watching" && note("busy", `On a canary for ${share}% of Runs`, counted || null)
  );
}

/**
 * @param {SkillRecord} record
 * @param {v1.ScoresScore[]} scores
 */
function successTable({ skill, moves, pointer }, scores) {
  const released = moves
    .toReversed()
    .map(({ move }) => move.pointer.version)
    .filter(Boolean);
  const versions = [...new Set([...released, ...scores.filter((score) => score.real).map((score) => score.version)])];
  /** @type {(real: boolean) => (version: string) => import("../dom.js").Child} */
  const rate = (real) => (version) => {
    const {
      met = 0,
      not_met = 0,
      claimed = 0,
    } = scores.find((score) => score.version === version && score.real === real) ?? {};
    const label = `${percent(met, met + not_met)} of ${number(met + not_met)}${claimed ? `, with ${count(claimed, "claim")}` : ""}`;
    return met + not_met ? meter(met, met + not_met, "good", label) : h("span.quiet", "no Outcomes");
  };
  return table(versions, {
    Version: (one) => [
      h(
        "a.id.lead",
        { href: to(["runs"], { scope: skill.scope, skill: skill.name, version: one }) },
        short(one) || "unknown",
      ),
      " ",
      one === pointer.version && badge("active"),
    ],
    "Met on real work": rate(true),
    "Met on the suite's tasks": rate(false),
  });
}

/** @param {v1.SkillHistoryEntry[]} moves */
function history(moves) {
  const entries = moves.toReversed().map(({ move, time_us, actor, reason }) => {
    const head = h(
      ".line",
      h("b", capital(move.kind)),
      h("span.id", version(move.pointer)),
      move.pointer.ungated && badge("ungated"),
    );
    return h(
      `li.${toneOf(move.kind)}`,
      head,
      reason && h("p", reason),
      meta(`by ${move.canary_id ? "the canary" : actor}`, when(time_us), link(move.candidate_id)),
    );
  });
  return h("ol.history", entries);
}

/**
 * @param {SkillRecord} record
 * @param {number} most
 */
async function overview(record, most) {
  const { skill, moves, candidates } = record;
  const { scores } = await call("Console/GetScores", skill);
  const none = empty(
    "No Candidates yet",
    "This looks for failures, drafts a change and tests it.",
    typed("improve", skill.name),
  );
  return [
    card(
      "Success rate by version",
      successTable(record, scores),
      "Versions had different tasks, so this is no fair test",
    ),
    h(
      ".beside.ragged",
      card("Pointer history", [history(moves.slice(-most)), moves.length > most && more(most)]),
      card(
        "Candidates",
        candidates.length
          ? [candidateRows(candidates.slice(-most), record), candidates.length > most && more(most)]
          : none,
      ),
    ),
  ];
}

/** @type {import("../app.js").Loader} */
export async function skill({ path: [, scope, name = ""], query }) {
  const [record, watch] = await Promise.all([recordOf({ scope, name }), call("Watches/GetWatch", { scope, name })]);
  if (!record) throw new Problem(404, { message: `scope ${scope} has no Skill ${name}` });
  const [view, most] = [query.get("view"), shown(query, 12)];
  const body = [
    heading({
      above: [h("a", { href: to(["skills"]) }, "Skills"), scope],
      title: name,
      below: [h("span.id", version(record.pointer)), record.pointer.ungated && badge("ungated")],
      actions: actions(record, watch),
    }),
    watchNote(watch),
    tabs("view", { Overview: "", Blame: "blame", Lineage: "lineage" }),
    await (view === "blame"
      ? blame(record, query.get("file"))
      : view === "lineage"
        ? lineage(record, most)
        : overview(record, most)),
  ];
  return { title: name, body };
}
