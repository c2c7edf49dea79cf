// The court: who holds which office, what rank they have earned, and what it has all cost.

import { call } from "../api.js";
import { h } from "../dom.js";
import { download } from "../parts/actions.js";
import { columns, meter } from "../parts/charts.js";
import { badge, beside, card, empty, filters, heading, meta, padded, table, tabs, tiles } from "../parts/layout.js";
import { compact, cost, count, number, stamp, tokens } from "../words.js";

const DAYS = 30;
const DAY_US = 86_400e6;
const GRANTS = { R: "read", W: "write", X: "run" };

/** @param {v1.RosterOfficial} official */
function officialCard({ id, name, emoji, duty, layer, grants, merit }) {
  const may = Object.entries(GRANTS).flatMap(([letter, verb]) => (grants.includes(letter) ? [verb] : []));
  const progress =
    merit &&
    meter(
      merit.xp,
      merit.next?.xp ?? merit.xp,
      "busy",
      merit.next ? `${number(merit.xp)} of ${number(merit.next.xp)} XP` : `${number(merit.xp)} XP`,
    );
  const record = merit && merit.successes + merit.failures > 0 && `${merit.successes} met, ${merit.failures} not`;
  return h(
    ".card.official",
    { "data-key": id },
    h(
      ".line",
      h("h3", `${emoji} ${name}`),
      h("span.id.quiet", id),
      merit && badge(merit.rank, merit.xp ? "busy" : "plain"),
    ),
    h("p", duty),
    meta(layer, may.join(", "), record),
    progress,
  );
}

/** @param {URLSearchParams} query */
async function roster(query) {
  const { merits } = await call("Annals/ListMerits");
  const scopes = [...new Set(merits.map((merit) => merit.scope))];
  const scope = query.get("scope") ?? scopes[0] ?? "";
  const { rosters } = await call("Annals/ListRosters", { scope });
  const chosen = rosters.find(({ id }) => id === query.get("regime")) ?? rosters[0];
  if (!chosen)
    return h(".card", empty("The daemon knows no regime", "This lists those of your project.", "tianwen regime"));
  /** @type {(names: [string, string][]) => Record<string, string>} The first is the one without a query. */
  const choices = (names) => Object.fromEntries(names.map(([label, value], place) => [label, place ? value : ""]));
  return [
    card(
      chosen.name,
      padded(h("p", chosen.description), h("pre.quiet", chosen.flow)),
      tabs("regime", choices(rosters.map(({ id }) => [id, id]))),
    ),
    scopes.length > 1 && tabs("scope", choices(scopes.map((name) => [name, name]))),
    h(".officials", chosen.roles.map(officialCard)),
    h(
      "p.quiet.footnote",
      scope
        ? `Ranks are those of scope ${scope}. They change no grant.`
        : "Ranks are earned by work that a check or a reviewer has verified.",
    ),
  ];
}

/**
 * @param {string} name
 * @param {v1.Spending[]} parts
 */
function breakdown(name, parts) {
  const all = parts.reduce((sum, part) => sum + tokens(part), 0);
  const rows = async () =>
    parts.map(({ name, calls, input_tokens, output_tokens, cost_micro_usd = 0, unpriced_tokens }) => ({
      name,
      calls,
      input_tokens,
      output_tokens,
      cost_usd: unpriced_tokens ? "" : cost_micro_usd / 1e6,
    }));
  const list = table(
    parts.toSorted((a, b) => tokens(b) - tokens(a)),
    {
      [name]: (part) => h("span.clipped", { title: part.name }, part.name),
      Tokens: (part) => meter(tokens(part), all, "busy", compact(tokens(part))),
      "#Cost": cost,
    },
  );
  return card(`By ${name.toLowerCase()}`, list, download(`costs-by-${name.toLowerCase()}`, rows));
}

/** @param {URLSearchParams} query */
async function costs(query) {
  const midnightUs = new Date().setHours(0, 0, 0, 0) * 1000;
  const since_us = midnightUs - (DAYS - 1) * DAY_US;
  const request = {
    scope: query.get("scope") ?? "",
    since_us,
    utc_offset_seconds: -60 * new Date().getTimezoneOffset(),
  };
  const { total, by_role, by_model, by_day } = await call("Annals/GetCosts", request);
  const form = filters([{ name: "scope", label: "Scope" }]);
  if (!total || !tokens(total))
    return [
      form,
      h(
        ".card",
        empty(
          `No model was called in ${DAYS} days`,
          "What the Runs that Tianwen starts have used appears here.",
          'tianwen "Explain this project"',
        ),
      ),
    ];
  const bars = Array.from({ length: DAYS }, (_, day) => {
    const label = stamp(since_us + (day + 0.5) * DAY_US).slice(0, 10);
    const spent = by_day.find(({ name }) => name === label);
    return {
      label,
      value: spent ? tokens(spent) : 0,
      title: spent ? `${label}: ${count(tokens(spent), "token")}, ${cost(spent)}` : label,
    };
  });
  const top = `${compact(Math.max(...bars.map((bar) => bar.value)))} tokens in a day`;
  return [
    form,
    tiles([
      [`Cost of ${DAYS} days`, cost(total)],
      ["Tokens", compact(tokens(total)), `${compact(total.input_tokens)} in, ${compact(total.output_tokens)} out`],
      ["Model calls", number(total.calls)],
    ]),
    card("By day", padded(columns(bars, top, `Tokens by day, at most ${top}`))),
    beside(breakdown("Role", by_role), breakdown("Model", by_model)),
  ];
}

/** @type {import("../app.js").Loader} */
export async function court({ query }) {
  const content = await (query.get("view") === "costs" ? costs(query) : roster(query));
  const title = heading({
    title: "Court",
    below: "The roles that take your requests, and what they have earned and spent.",
  });
  return { title: "Court", body: [title, tabs("view", { "Roster and ranks": "", Costs: "costs" }), content] };
}
