// Problems that recur, and what can be done about one.

import { call, listed, write } from "../api.js";
import { utc } from "../csv.js";
import { h } from "../dom.js";
import { action, download, errand } from "../parts/actions.js";
import { meter, occurrences } from "../parts/charts.js";
import { ask, reason, toast } from "../parts/dialog.js";
import {
  badge,
  beside,
  card,
  command,
  empty,
  heading,
  meta,
  more,
  note,
  padded,
  row,
  skillLink,
  table,
  tabs,
  tiles,
  when,
} from "../parts/layout.js";
import { passage } from "../parts/text.js";
import { shown, to, toRecord } from "../route.js";
import { authorOf, compact, count, excerpt, number, percent, short, spoken, typed } from "../words.js";
import { candidateRows, recordOf } from "./release.js";

const MERGE_CHOICES = 200;

/** @param {v1.Ticket} ticket */
const statusOf = ({ status, reviewed }) => (status === "open" && reviewed ? "reviewed" : status || "seen-once");

/**
 * A correction that its owner has neither accepted, declined nor fixed.
 * @param {v1.Ticket} ticket
 */
export const isProposed = (ticket) =>
  ticket.class === "correction" && ["", "open"].includes(ticket.status) && !ticket.resolved_by;

/** @param {v1.Ticket} ticket */
function origin({ class: kind, source }) {
  if (kind === "tool" || kind === "silent" || kind === "check")
    return `${kind === "check" ? kind : "tool"} ${excerpt(source, 40)}`;
  return kind === "analyzed" ? "cause named by an analyst" : spoken(kind);
}

/**
 * @param {v1.Ticket} ticket
 * @param {import("../dom.js").Child} [button]
 */
export function ticketRow(ticket, button) {
  const { id, title, example, status, rate, skill } = ticket;
  const share =
    rate && meter(rate.affected_runs, rate.runs, "bad", `${number(rate.affected_runs)} of ${count(rate.runs, "Run")}`);
  return row({
    key: id,
    href: toRecord(id),
    title: (!status && example) || title || "No Signals are left",
    mark: status && statusOf(ticket) !== "open" && badge(statusOf(ticket)),
    detail: meta(skill.scope, skill.name, origin(ticket), when(ticket.last_seen_us)),
    end: [share, button],
  });
}

/**
 * @param {v1.Ticket} ticket
 * @param {"small"} [style]
 */
export function review({ id }, style) {
  const mark = async () => {
    await write("Tickets/ReviewTicket", { ticket_id: id });
    toast("Reviewed. It comes back if it recurs.");
  };
  return action("Mark reviewed", mark, { style, of: id });
}

/** @type {import("../app.js").Loader} */
export async function tickets({ query }) {
  const view = query.get("view");
  const list = async (/** @type {number} */ most) => {
    if (view !== "corrections") return listed("Tickets/ListTickets", "tickets", { all: view === "all" }, most);
    const proposed = (await call("Tickets/ListNotes")).notes.filter(isProposed);
    return { entries: proposed.slice(0, most), hasMore: proposed.length > most };
  };
  const { entries, hasMore } = await list(shown(query));
  const rows = async () =>
    (await list(Infinity)).entries.map((one) => ({
      id: one.id,
      status: statusOf(one),
      scope: one.skill.scope,
      skill: one.skill.name,
      title: one.title,
      signals: one.count,
      runs: one.runs,
      first_seen: utc(one.first_seen_us),
      last_seen: utc(one.last_seen_us),
    }));
  const none = empty(
    "No Tickets",
    "One opens when a failure recurs, or when you say what was wrong with a Run.",
    "tianwen import",
  );
  const body = [
    heading({
      title: "Tickets",
      below: "Problems that recur. Those that matter most come first.",
      actions: entries.length > 0 && download("tickets", rows),
    }),
    tabs("view", { Current: "", "Your corrections": "corrections", All: "all" }),
    h(".card", entries.length ? entries.map((one) => ticketRow(one)) : none, hasMore && more(entries.length)),
  ];
  return { title: "Tickets", body };
}

/** @param {v1.Ticket} ticket */
async function merge({ id, skill }) {
  const { tickets } = await call("Tickets/ListTickets", { scope: skill.scope, page: { size: MERGE_CHOICES } });
  const options = tickets
    .filter((other) => other.id !== id)
    .map((other) => h("option", { value: other.id }, `${excerpt(other.title, 70)} (${count(other.runs, "Run")})`));
  const content = [
    h(
      "p",
      options.length
        ? "Its Signals move there, and so will later ones of their kinds."
        : `Scope ${skill.scope} has no other Ticket.`,
    ),
    h("label", "Merge into", h("select", { name: "into", required: true }, options)),
  ];
  await ask({ title: "Merge this into another Ticket", content, confirm: "Merge" }, async ({ into }) => {
    location.hash = toRecord((await write("Tickets/MergeTickets", { ticket_id: into, other_ids: [id] })).id);
  });
}

/** @param {v1.Ticket} ticket */
function actions(ticket) {
  const { id, status } = ticket;
  const content = [h("p", "It leaves your list, and goes on counting."), reason()];
  const dismiss = () =>
    ask({ title: "Dismiss this Ticket", content, confirm: "Dismiss" }, ({ reason }) =>
      write("Tickets/SetTicketStatus", { ticket_id: id, status: "TICKET_STATUS_DISMISSED", reason }),
    );
  const accept = async () => {
    location.hash = toRecord((await write("Tickets/SettleCorrections", { ids: [id] })).id);
  };
  return [
    isProposed(ticket) && action("Accept as feedback", accept),
    statusOf(ticket) === "open" && review(ticket),
    ["", "open"].includes(status) && action("Merge", () => merge(ticket)),
    status === "open" && action("Dismiss", dismiss),
    ["dismissed", "resolved"].includes(status) &&
      action("Reopen", () => write("Tickets/SetTicketStatus", { ticket_id: id, status: "TICKET_STATUS_OPEN" })),
  ];
}

/** @param {v1.Ticket} ticket */
function analysisCard({ id, skill, analysis }) {
  if (analysis && analysis.text !== "[erased]")
    return card("Analysis", padded(passage(analysis.text)), meta(authorOf(analysis.author), when(analysis.time_us)));
  const words = { done: "Analyzed.", title: "Analyze it from a terminal", why: "The daemon calls no model." };
  const button = action("Analyze once", () => errand("analyze", skill.scope, id, words));
  return card(
    "Analysis",
    padded(
      h(
        "p.quiet",
        "A model reads this Ticket's Runs once, and says what they have in common. Its answer is kept here.",
      ),
      button,
    ),
  );
}

/**
 * @param {v1.Ticket} ticket
 * @param {Awaited<ReturnType<typeof recordOf>>} record
 */
function fixCard({ id, skill, status, latest }, record) {
  const drafted = record?.candidates.filter((one) => one.ticket_id === id) ?? [];
  const words = {
    done: `A Candidate of ${skill.name} has passed.`,
    title: "Draft it from a terminal",
    why: "The daemon runs no agent.",
  };
  const hasSuite = Boolean(latest?.protocol_id || record?.evaluations.length);
  const button =
    hasSuite &&
    status === "open" &&
    action("Draft and test a fix", () => errand("improve", skill.scope, skill.name, words), {
      style: drafted.length ? "small" : "primary",
      needs: "approver",
    });
  if (record && drafted.length) return card("Candidates", candidateRows(drafted, record), button);
  if (status !== "open") return null;
  if (button)
    return card(
      "Candidates",
      padded(
        h(
          "p.quiet",
          `Drafts a change to ${skill.name} and tests it against the active version, on tasks that the drafter has not seen.`,
        ),
        button,
      ),
    );
  return card(
    "Candidates",
    padded(
      h("p.quiet", "This drafts a rule from these Runs, and shows it to you before anything changes."),
      command(typed("ticket", "fix", short(id))),
    ),
  );
}

/** @type {import("../app.js").Loader} */
export async function ticket({ path: [, id], query }) {
  const found = call("Tickets/GetTicket", { id });
  const [one, { hours }, { entries: signals, hasMore }, record] = await Promise.all([
    found,
    call("Console/GetOccurrences", { id }),
    listed("Tickets/ListSignals", "signals", { ticket_id: id }, shown(query, 10)),
    found.then(({ skill }) => (skill.name ? recordOf(skill) : null)),
  ]);
  const { rate, before, since, skill } = one;
  const exact = signals.map(({ signal }) => ({ start_us: signal.failure.time_us, signals: 1 })).reverse();
  const chart =
    hours.length > 0 &&
    occurrences(hasMore ? hours : exact, { isExact: !hasMore, fixedUs: since ? one.resolved_us : 0 });
  const rates = table(one.by_version, {
    Version: ({ version }) => h("span.id", short(version) || "unknown"),
    "Runs affected": ({ affected_runs, runs }) => meter(affected_runs, runs, "bad"),
    "#Runs": ({ affected_runs, runs }) => `${number(affected_runs)} of ${number(runs)}`,
  });
  const signalRows = signals.map(({ signal, text }) =>
    row({
      key: signal.id,
      href: toRecord(signal.run_id),
      title: excerpt(text.replace(/\s*\n\s*/g, " · "), 200) || "Not met, with no error",
      detail: meta(
        h("span.id", short(signal.run_id)),
        signal.version && `version ${short(signal.version)}`,
        when(signal.failure.time_us),
      ),
    }),
  );
  const body = [
    heading({
      above: [h("a", { href: to(["tickets"]) }, "Tickets"), h("span.id", short(one.id))],
      title: one.title || "No Signals are left",
      below: [badge(statusOf(one)), meta(skill.scope, record ? skillLink(skill) : skill.name, origin(one))],
      actions: actions(one),
    }),
    before &&
      since &&
      note(
        "good",
        `Fixed by version ${short(one.resolved_by)}`,
        h(
          "p",
          `It struck ${number(before.affected_runs)} of ${count(before.runs, "Run")} before, and ${number(since.affected_runs)} of ${number(since.runs)} since. That is an observation, not a proof.`,
        ),
      ),
    rate &&
      tiles([
        [
          "Runs affected",
          number(rate.affected_runs),
          `${percent(rate.affected_runs, rate.runs)} of ${number(rate.runs)}`,
        ],
        ["First seen", when(one.first_seen_us)],
        ["Last seen", when(one.last_seen_us)],
        one.tokens > 0 && ["Tokens", compact(one.tokens), "in those Runs"],
      ]),
    beside(
      chart && card("Occurrences", padded(chart)),
      one.by_version.some((rate) => rate.version) && card("By version", rates),
    ),
    one.status && one.count > 0 && beside(analysisCard(one), fixCard(one, record)),
    signals.length > 0 && card("Runs", [signalRows, hasMore && more(signals.length)], count(one.count, "Signal")),
  ];
  return { title: excerpt(one.title, 60), body };
}
