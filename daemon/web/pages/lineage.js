// Where a Skill's versions came from: as a graph, and line by line.

import { call, ifThere } from "../api.js";
import { linesOf, origins } from "../diff.js";
import { h } from "../dom.js";
import { graph } from "../parts/graph.js";
import { card, empty, link, meta, more, tabs, toneOf, when } from "../parts/layout.js";
import { to, toRecord } from "../route.js";
import { authorOf, capital, excerpt, short, spoken, typed, version } from "../words.js";
import { newestEvaluation, stateOf, tally } from "./release.js";

/** @typedef {import("./release.js").SkillRecord} SkillRecord */

/**
 * The claim of each Lesson behind these Candidates, by its id.
 * @param {v1.Candidate[]} candidates
 */
async function claims(candidates) {
  const ids = new Set(candidates.map((candidate) => candidate.case_id).filter(Boolean));
  const cases = await Promise.all([...ids].map((id) => call("Learning/GetCase", { id })));
  return new Map(cases.flatMap((one) => one.lessons).map(({ lesson, text }) => [lesson?.id, text?.claim ?? ""]));
}

/**
 * @param {SkillRecord} record
 * @param {number} most
 */
export async function lineage(record, most) {
  const { skill, moves, pointer } = record;
  const releaseOf = (/** @type {string} */ digest) => moves.find(({ move }) => move.pointer.version === digest)?.move;
  const tried = record.candidates.filter((one) => newestEvaluation(record, one) || releaseOf(one.version));
  const candidates = tried.slice(-most);
  const ticketIds = [...new Set(candidates.map((one) => one.ticket_id).filter(Boolean))];
  const [lessons, tickets] = await Promise.all([
    claims(candidates),
    Promise.all(ticketIds.map((id) => call("Tickets/GetTicket", { id }))),
  ]);

  /** @type {Map<string, import("../parts/graph.js").Vertex>} */
  const vertices = new Map();
  const add = (/** @type {import("../parts/graph.js").Vertex} */ vertex) =>
    vertices.has(vertex.id) || vertices.set(vertex.id, vertex);
  /** @type {(id: string, after: string[]) => void} */
  const addVersion = (id, after) => {
    const [release, isActive] = [releaseOf(id), id === pointer.version];
    const title = release ? `${version(release.pointer)}, by ${release.kind}` : short(id);
    add({
      id,
      after,
      kind: "Version",
      title,
      tone: isActive ? "good" : "plain",
      state: isActive ? "active" : "",
      href: to(["runs"], { scope: skill.scope, version: id }),
    });
  };
  addVersion(candidates[0]?.parent_version ?? moves[0].move.pointer.version, []);
  for (const candidate of candidates) {
    const { id, parent_version, ticket_id, lesson_id } = candidate;
    const [ticket, gate, state] = [
      tickets.find((one) => one.id === ticket_id),
      newestEvaluation(record, candidate)?.gate,
      stateOf(record, candidate),
    ];
    addVersion(parent_version, []);
    if (ticket)
      add({
        id: ticket_id,
        after: [parent_version],
        kind: "Ticket",
        title: ticket.title,
        tone: toneOf(ticket.status),
        state: ticket.status,
        href: toRecord(ticket_id),
      });
    if (lesson_id)
      add({
        id: lesson_id,
        after: [ticket_id],
        kind: "Lesson",
        title: lessons.get(lesson_id) ?? "",
        tone: "plain",
        href: toRecord(id),
      });
    const title = gate?.pairs ? tally(gate) : `by ${authorOf(candidate.author)}`;
    add({
      id,
      after: [lesson_id || parent_version],
      kind: short(id),
      title,
      tone: toneOf(state),
      state: spoken(state),
      href: toRecord(id),
    });
    if (releaseOf(candidate.version)?.candidate_id === id) addVersion(candidate.version, [id]);
  }
  return card(
    "Lineage",
    [tried.length > most && more(most), graph([...vertices.values()])],
    "Candidates that were tested or released",
  );
}

/**
 * Each version on the way to the active one, oldest first. A release that was rolled back is not among them.
 * @param {SkillRecord} record
 */
function steps({ moves, candidates }) {
  /** @type {{ entry: v1.SkillHistoryEntry, version: string, draft?: v1.Candidate }[]} */
  const found = [];
  const byId = new Map(candidates.map((candidate) => [candidate.id, candidate]));
  for (let at = moves[moves.length - 1].move.released_at; at > 0; at = moves[at - 2]?.move.released_at ?? 0) {
    const entry = moves[at - 1];
    let draft = byId.get(entry.move.candidate_id);
    if (!draft) found.unshift({ entry, version: entry.move.pointer.version });
    for (; draft; draft = byId.get(draft.based_on)) found.unshift({ entry, version: draft.version, draft });
  }
  return found;
}

/**
 * @param {SkillRecord} record
 * @param {string | null} chosen The path of a file other than the main one.
 */
export async function blame(record, chosen) {
  if (!record.pointer.version)
    return h(".card", empty("It is withdrawn", "No Run gets this Skill.", typed("restore", record.skill.name)));
  const path = steps(record);
  const [versions, lessons] = await Promise.all([
    Promise.all(path.map(({ version }) => ifThere(call("Skills/GetVersion", { id: version })))),
    claims(path.flatMap(({ draft }) => draft ?? [])),
  ]);
  const main = (/** @type {v1.File[]} */ files) =>
    files.find((file) => files.length === 1 || file.path.toLowerCase() === "skill.md");
  const texts = versions.map(
    (one) => linesOf(chosen ? one?.files.find((file) => file.path === chosen) : main(one?.files ?? [])) ?? [],
  );

  /** @type {{ origin: number, lines: HTMLElement[] }[]} */
  const blocks = [];
  origins(texts).forEach(({ text, origin }, place) => {
    if (blocks.at(-1)?.origin !== origin) blocks.push({ origin, lines: [] });
    blocks.at(-1)?.lines.push(h(".change", h("i", place + 1), h("span", text)));
  });
  const drawn = blocks.map(({ origin, lines }) => {
    const { entry, draft } = path[origin];
    const { move } = entry;
    const why = excerpt(lessons.get(draft?.lesson_id) || entry.reason || capital(move.kind), 140);
    const source = h(
      ".source",
      h("p", why),
      meta(
        h("span.id", version(move.pointer)),
        when(entry.time_us),
        link(move.candidate_id),
        link(draft?.ticket_id ?? ""),
      ),
    );
    return h(`.blame.${move.kind === "registration" ? "" : "learned"}`, source, h(".lines", lines));
  });
  const files = versions.at(-1)?.files ?? [];
  const picker =
    files.length > 1
      ? tabs("file", Object.fromEntries(files.map((file) => [file.path, file === main(files) ? "" : file.path])))
      : h("code", files[0]?.path);
  return card(
    "What put each line there",
    drawn.length ? drawn : empty("There is no text to show", "The file is empty, or is not text."),
    picker,
  );
}
