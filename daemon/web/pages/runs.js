// Every Run, newest first.

import { listed } from "../api.js";
import { utc } from "../csv.js";
import { h } from "../dom.js";
import { download } from "../parts/actions.js";
import { badge, empty, filters, heading, more, table, when } from "../parts/layout.js";
import { shown, toRecord } from "../route.js";
import { compact, cost, number, short, tokens } from "../words.js";

const PURPOSES = [
  "ordinary",
  "discovery",
  "drafting",
  "contest",
  "safety",
  "gate",
  "shadow",
  "check",
  "planning",
  "judging",
];

/** @param {v1.Run} run */
export const skillsOf = ({ binding, skills_used }) => (skills_used.length ? skills_used : binding.manifest);

/** @param {v1.Run} run */
export const outcomeOf = ({ outcome, claimed }) => [
  badge(outcome),
  claimed && h("span.badge.plain", { title: "The agent's own claim, which moves no pointer" }, "claim"),
];

/** @param {v1.Run[]} entries */
export function runTable(entries) {
  return table(entries, {
    Run: ({ binding }) => h("a.id.lead", { href: toRecord(binding.run_id) }, short(binding.run_id)),
    Outcome: outcomeOf,
    Started: (run) => when(run.started_us),
    Scope: ({ binding }) => h("span.clipped", { title: binding.scope }, binding.scope),
    Kind: ({ binding }) => h("span.clipped", binding.purpose === "ordinary" ? binding.runtime : binding.purpose),
    Skills: (run) =>
      h(
        "span.clipped",
        skillsOf(run)
          .map((skill) => skill.name)
          .join(", "),
      ),
    "#Tool calls": ({ totals }) => [
      totals.tool_errors > 0 && h("span.bad.ink", `${number(totals.tool_errors)} failed of `),
      totals.tool_calls ? number(totals.tool_calls) : "–",
    ],
    "#Tokens": ({ totals }) => (tokens(totals) ? compact(tokens(totals)) : "–"),
    "#Cost": ({ totals }) => cost(totals),
  });
}

/** @type {import("../app.js").Loader} */
export async function runs({ query }) {
  const { scope, skill, version, text, tool, outcome, purpose } = Object.fromEntries(query);
  /** @type {(prefix: string, word?: string) => never} */
  const constant = (prefix, word) => /** @type {never} */ (word && `${prefix}_${word.toUpperCase().replace("-", "_")}`);
  const filter = {
    scope,
    skill,
    version,
    text,
    tool,
    outcome: constant("OUTCOME", outcome),
    purpose: constant("PURPOSE", purpose),
  };
  const list = (/** @type {number} */ most) => listed("Runs/ListRuns", "runs", { ...filter }, most);
  const { entries, hasMore } = await list(shown(query));
  const rows = async () =>
    (await list(Infinity)).entries.map(({ binding, started_us, outcome, claimed, totals }) => ({
      id: binding.run_id,
      started: utc(started_us),
      scope: binding.scope,
      runtime: binding.runtime,
      model: binding.model,
      purpose: binding.purpose,
      outcome,
      claimed: `${claimed}`,
      tool_calls: totals.tool_calls,
      tool_errors: totals.tool_errors,
      input_tokens: totals.input_tokens,
      output_tokens: totals.output_tokens,
      cost_usd: totals.unpriced_tokens ? "" : totals.cost_micro_usd / 1e6,
    }));
  const none = Object.values(filter).some(Boolean)
    ? empty("No Run matches", "Take a filter away.")
    : empty(
        "No Runs yet",
        "Read the logs that your agents have left, or run one under Tianwen.",
        "tianwen import",
        "tianwen run -- COMMAND",
      );
  const body = [
    heading({
      title: "Runs",
      below: "What agents did, newest first.",
      actions: entries.length > 0 && download("runs", rows),
    }),
    filters([
      { name: "text", label: "Text" },
      { name: "scope", label: "Scope" },
      { name: "skill", label: "Skill" },
      { name: "version", label: "Version" },
      { name: "tool", label: "Tool" },
      { name: "outcome", label: "Outcome", choices: ["met", "not-met", "inconclusive"] },
      { name: "purpose", label: "Purpose", choices: PURPOSES },
    ]),
    h(".card", entries.length ? runTable(entries) : none, hasMore && more(entries.length)),
  ];
  return { title: "Runs", body };
}
