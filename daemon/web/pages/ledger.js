// The ledger: its events, its verification, and the way to see everything as it once was.

import { call } from "../api.js";
import { utc } from "../csv.js";
import { h } from "../dom.js";
import { action, download } from "../parts/actions.js";
import { ask, field, tell } from "../parts/dialog.js";
import { empty, facts, filters, heading, link, meta, note, table } from "../parts/layout.js";
import { here, to } from "../route.js";
import { count, number, spoken, stamp } from "../words.js";

const PAGE = 50;
/** So many calls, each of which looks at a stretch of the ledger, try to fill a page. */
const MOST_STRETCHES = 20;

/** @param {number} sequence */
const asOfLink = (sequence) => `?at=${sequence}${to([])}`;

/** @param {string | undefined} local A time as a form gives it. */
const micros = (local) => new Date(local ?? "").getTime() * 1000 || 0;

async function verify() {
  const { ok, events, head, damage, cuts } = await call("Audit/Verify", {}, { at: 0 });
  const verdict = ok
    ? note("good", `${count(events, "event")} verified`, h("p", "Every byte was read, and the chain is whole."))
    : note("bad", "The ledger is damaged", h("p", damage), h("p", "To save what can be saved: tianwen audit repair"));
  const limit = h(
    "p.quiet",
    "The chain shows an edit. Only a checkpoint that you keep elsewhere shows a wholesale rewrite: ",
    h("code", "tianwen audit verify --against FILE"),
  );
  tell(
    "Verification",
    verdict,
    facts([
      ["Last link", head && h("code", head)],
      ["Cut after a crash", cuts.join("\n")],
    ]),
    limit,
  );
}

function travel() {
  const content = [
    h(
      "p",
      "Every page then shows what was known at that time. The ledger is replayed that far, which takes a while if it is large.",
    ),
    field("time", "Time", {
      type: "datetime-local",
      step: 1,
      value: stamp(Date.now() * 1000).replace(" ", "T"),
      required: true,
    }),
  ];
  return ask({ title: "View as of", content, confirm: "View" }, async ({ time }) => {
    // To the end of that second.
    const { sequence } = await call("History/Locate", { time_us: micros(time) + 999_999 }, { at: 0 });
    location.assign(asOfLink(sequence));
  });
}

/** @param {v1.ListEventsResponseEntry} entry */
async function inspect({ sequence, kind }) {
  const { events } = await call("Console/ListEvents", { before: sequence + 1, size: 1, whole: true });
  const envelope = h("pre.code.tall", JSON.stringify(events[0].event, null, 2));
  tell(
    `Event ${number(sequence)}: ${spoken(kind)}`,
    envelope,
    h("p", h("a", { href: asOfLink(sequence) }, "View everything as of this event")),
  );
}

/**
 * @param {v1.Request["EventFilter"]} filter
 * @param {number} before
 * @param {number} wanted
 */
async function gather(filter, before, wanted) {
  /** @type {v1.ListEventsResponseEntry[]} */
  const events = [];
  for (let stretch = 1; ; stretch++) {
    const answer = await call("Console/ListEvents", { filter, before, size: Math.min(1000, wanted - events.length) });
    events.push(...answer.events);
    before = answer.next_before;
    if (!before || events.length === wanted || (wanted === PAGE && stretch === MOST_STRETCHES))
      return { ...answer, events };
  }
}

/** @type {import("../app.js").Loader} */
export async function ledger({ query }) {
  const { record, actor, kind, since, until, before } = Object.fromEntries(query);
  const filter = {
    record_id: record,
    actor,
    kinds: kind ? [kind] : [],
    since_us: micros(since),
    until_us: micros(until),
  };
  const { events, next_before, kinds } = await gather(filter, Number(before) || 0, PAGE);
  const rows = async () =>
    (await gather(filter, 0, Infinity)).events.map(({ sequence, time_us, actor, kind, record_ids }) => ({
      sequence,
      time: utc(time_us),
      actor,
      kind,
      records: record_ids.join(" "),
    }));
  const list = table(events, {
    "#Event": (entry) => h("button.plain.id.lead", { onclick: () => inspect(entry) }, number(entry.sequence)),
    Time: ({ time_us }) => h("time", stamp(time_us)),
    "What happened": ({ kind }) => spoken(kind),
    By: (entry) => entry.actor,
    Records: ({ record_ids }) => meta(...record_ids.map(link)),
  });
  const none = empty(
    "No event matches",
    next_before ? `That is so back to event ${number(next_before)}.` : "Take a filter away.",
  );
  const body = [
    heading({
      title: "Ledger",
      below: "Everything that happened, newest first. Envelopes hold no private text.",
      actions: [
        download("ledger", rows),
        action("View as of…", travel, { needs: "reader" }),
        action("Verify", verify, { needs: "reader", style: "primary" }),
      ],
    }),
    filters([
      { name: "record", label: "Record" },
      { name: "kind", label: "Kind", choices: kinds.toSorted() },
      { name: "actor", label: "Actor" },
      { name: "since", label: "From", type: "datetime-local" },
      { name: "until", label: "Before", type: "datetime-local" },
    ]),
    h(
      ".card",
      before && h("a.more", { href: here({ before: "" }) }, "Newest"),
      events.length ? list : none,
      next_before > 0 && h("a.more", { href: here({ before: next_before }) }, "Older"),
    ),
  ];
  return { title: "Ledger", body };
}
