// An id leads to its record, and any other text to the Runs that have it.

import { call } from "../api.js";
import { redirect, to, toRecord } from "../route.js";

/** @type {import("../app.js").Loader} */
export async function find({ query }) {
  const text = query.get("text") ?? "";
  const id = text.toLowerCase();
  const lookUp = () =>
    Promise.any([
      call("Runs/GetRun", { id }).then((run) => toRecord(run.binding.run_id)),
      call("Tickets/GetTicket", { id }).then((ticket) => toRecord(ticket.id)),
      call("Learning/GetCandidate", { id }).then((candidate) => toRecord(candidate.id)),
      call("Goals/GetGoal", { id }).then((goal) => toRecord(goal.goal_id)),
    ]).catch(() => null);
  const found = /^[a-z]+-[0-9a-f]{4,}$/.test(id) ? toRecord(id) : /^[0-9a-f]{4,}$/.test(id) && (await lookUp());
  return redirect(found || to(["runs"], { text }));
}
