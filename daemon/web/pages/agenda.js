// What needs a person now.

import { call } from "../api.js";
import { h } from "../dom.js";
import { badge, card, empty, heading, meta, note, row, tiles } from "../parts/layout.js";
import { to, toRecord, toSkill } from "../route.js";
import { capital, compact, cost, count, number, percent, points, short, tokens, version } from "../words.js";
import { goalRow } from "./goal.js";
import { alarm, tally } from "./release.js";
import { isProposed, review, ticketRow } from "./ticket.js";

const CLUES = 8;

/** @param {v1.AgendaRelease} release */
function releaseRow({ report: { evaluation, gain }, authorized }) {
  const { plan, gate, safety_doubt } = evaluation;
  const href = toRecord(plan.id);
  const gained = gain && `at least ${points(gain.lower)} points`;
  return row({
    key: plan.id,
    href,
    title: `A new version of ${plan.skill.name} has passed`,
    mark: [
      authorized && badge("approved"),
      plan.flags.length > 0 && badge("flagged", "warn"),
      safety_doubt && badge("safety-doubt", "warn"),
    ],
    detail: meta(plan.skill.scope, short(plan.candidate_id), gate && tally(gate), gained),
    end: h("a.button.primary", { href, tabindex: -1 }, authorized ? "Promote" : "Review"),
  });
}

/** @param {v1.Watch} watch */
function alarmRow(watch) {
  const { pointer } = watch;
  const title = watch.proposes_rollback ? `${pointer.name} should be rolled back` : `${pointer.name} was rolled back`;
  const href = toSkill(pointer);
  return row({ key: href, href, title, detail: meta(pointer.scope, version(pointer), alarm(watch)) });
}

/** @param {v1.Stats} stats */
function overview({ totals, tickets, signals }) {
  return tiles([
    ["Runs", number(totals.runs), `${number(totals.met)} met, ${number(totals.not_met)} not met`],
    ["Tool calls", number(totals.tool_calls), `${percent(totals.tool_errors, totals.tool_calls)} failed`],
    ["Tickets", number(tickets), `from ${count(signals, "Signal")}`],
    ["Cost", cost(totals), `${compact(tokens(totals))} tokens`],
  ]);
}

/** @type {import("../app.js").Loader} */
export async function agenda() {
  const [{ releases, alarms, goals }, inbox, { tickets }, stats, status] = await Promise.all([
    call("Console/GetAgenda"),
    call("Tickets/GetInbox", { size: CLUES }),
    // The inbox leaves corrections out, and this list starts with them.
    call("Tickets/ListTickets", { page: { size: CLUES } }),
    // A token for some scopes may not see the sums of all.
    call("Audit/GetStats").catch(() => null),
    call("Daemon/GetStatus"),
  ]);
  const fresh = [...tickets.filter((ticket) => isProposed(ticket) && !ticket.reviewed), ...inbox.clues];
  const clues = fresh.length + inbox.more_clues;
  /** @type {[number, string][]} */
  const waiting = [
    [releases.length, "release"],
    [alarms.length, "alarm"],
    [goals.length, "Goal"],
    [clues, "clue"],
  ];
  const summary = new Intl.ListFormat("en-GB").format(
    waiting.filter(([many]) => many).map(([many, noun]) => count(many, noun)),
  );
  const idle =
    stats?.totals.runs === 0
      ? empty(
          "Nothing is recorded yet",
          "Read the logs that your agents have left, or watch the whole loop on an example.",
          "tianwen import",
          "tianwen example --keep demo",
        )
      : empty(
          "Nothing needs you",
          "Releases to approve, alarms, stuck Goals and failures that recur will appear here as they happen.",
        );
  const body = [
    heading({ title: "Needs you", below: summary }),
    status.write_failure && note("bad", "The daemon cannot write", h("p", status.write_failure)),
    status.otlp_notices.map(({ message, hint }) => note("warn", `OTLP: ${message}`, h("p", capital(hint)))),
    stats && stats.totals.runs > 0 && overview(stats),
    !summary && h(".card", idle),
    alarms.length > 0 && card("Alarms", alarms.map(alarmRow)),
    releases.length > 0 && card("Approvals", releases.map(releaseRow)),
    goals.length > 0 && card("Goals and decisions that wait for you", goals.map(goalRow)),
    clues > 0 &&
      card(
        "New clues",
        fresh.map((clue) => ticketRow(clue, review(clue, "small"))),
        h("a", { href: to(["tickets"]) }, inbox.more_clues ? `${number(inbox.more_clues)} more` : "All Tickets"),
      ),
    inbox.seen_once.length > 0 &&
      card(
        "Seen in one Run so far",
        inbox.seen_once.map((signal) => ticketRow(signal)),
      ),
  ];
  return { title: "Needs you", body };
}
