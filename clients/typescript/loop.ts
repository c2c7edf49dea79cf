// The whole loop, from another runtime. It adds the Skill `desk` to the scope `typescript-example`, so run it once.
import assert from "node:assert";
import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { createClient } from "@connectrpc/connect";
import { Outcome } from "./gen/tianwen/v1/common_pb.js";
import { Evaluations } from "./gen/tianwen/v1/evaluation_pb.js";
import { Author_Kind, Learning, Split } from "./gen/tianwen/v1/learning_pb.js";
import { AuthorizationKind, Release } from "./gen/tianwen/v1/release_pb.js";
import { type Binding, Ending, type RunResultSchema, Runs } from "./gen/tianwen/v1/runs_pb.js";
import { type SkillFilesSchema, Skills } from "./gen/tianwen/v1/skills_pb.js";
import { type ItemSchema, Role } from "./gen/tianwen/v1/transcript_pb.js";
import { Work } from "./gen/tianwen/v1/work_pb.js";
import { transport } from "./tianwen.ts";

const skills = createClient(Skills, transport);
const runs = createClient(Runs, transport);
const learning = createClient(Learning, transport);
const evaluations = createClient(Evaluations, transport);
const queue = createClient(Work, transport);
const release = createClient(Release, transport);

const skill = { scope: "typescript-example", name: "desk" };

type Attempt = { items: MessageInitShape<typeof ItemSchema>[]; result: MessageInitShape<typeof RunResultSchema> };

function files(text: string): MessageInitShape<typeof SkillFilesSchema> {
  return { files: [{ path: "desk.md", content: new TextEncoder().encode(text) }] };
}

async function textOf(version: string): Promise<string> {
  return new TextDecoder().decode((await skills.getVersion({ id: version })).files[0]?.content);
}

/** The agent, which sends each message to the queue that its Skill names, and the check of its answer. */
async function attempt(binding: Binding | undefined, message: string, expected: string): Promise<Attempt> {
  assert(binding?.manifest[0]);
  const { name, version } = binding.manifest[0];
  const answer = await textOf(version);
  const failure = { outcome: Outcome.NOT_MET, problem: "wrong queue", detail: `${answer}, not ${expected}` };
  return {
    items: [
      { id: "1", content: { case: "message", value: { role: Role.USER, text: message } } },
      { id: "2", content: { case: "skillUse", value: { name, version } } },
      {
        id: "3",
        content: { case: "toolCall", value: { tool: "route", arguments: answer, result: { text: "queued" } } },
      },
      { id: "4", content: { case: "message", value: { role: Role.ASSISTANT, text: answer } } },
    ],
    result: { ending: Ending.COMPLETED, ...(answer === expected ? { outcome: Outcome.MET } : failure) },
  };
}

/** Takes the job's Runs under leases, until it is done. */
async function work(jobId: string): Promise<void> {
  const { tasks } = await learning.getProtocol({ id: (await queue.getJob({ id: jobId })).protocolId });
  const worker = `node-${randomUUID()}`;
  for (;;) {
    const { binding, done } = await queue.lease({ jobId, worker, leaseSeconds: 300, slots: 1 });
    if (done) return;
    const task = binding && tasks[binding.task];
    if (task) await queue.finish({ runId: binding.runId, ...(await attempt(binding, task.input, task.expected)) });
    else await setTimeout(200);
  }
}

await skills.addSkill({ skill, files: files("support") });
const parent = await skills.resolveSkill(skill);

// Real work. The second failure of a kind opens a Ticket.
for (const message of ["I want my money back", "Refund order 7"]) {
  const { id: runId } = await runs.bindRun({ scope: skill.scope, skills: [skill.name], source: { runtime: "node" } });
  const { items, result } = await attempt((await runs.getRun({ id: runId })).binding, message, "billing");
  await runs.recordTranscripts({ transcripts: [{ runId, items }] });
  const { ticketId } = await runs.recordOutcome({ runId, result });
  if (ticketId) console.log("opened", ticketId);
}

// The test is frozen before the Candidate is written.
const tasks = Array.from({ length: 17 }, (_, n) => ({
  input: `Refund ${n}`,
  expected: "billing",
  split: n < 12 ? Split.GATE : Split.SHADOW,
}));
const { id: protocolId } = await learning.freezeProtocol({ skill, package: { tasks } });
const proposal = {
  skill,
  parentVersion: parent.version,
  files: files("billing"),
  author: { kind: Author_Kind.PERSON },
};
const { id: candidateId } = await learning.proposeCandidate(proposal);

// The daemon queues the gate, the Shadow and the check Run, and this process is their worker.
const { id: evaluationId } = await evaluations.startEvaluation({ protocolId, candidateId });
await work((await evaluations.getEvaluation({ id: evaluationId })).gate?.jobId ?? "");
await work((await evaluations.startShadow({ evaluationId })).id);
await release.authorize({ kind: AuthorizationKind.APPROVAL, evaluationId });
await work((await evaluations.startCheck({ evaluationId })).id);

const { revision } = await release.promote({ evaluationId, expectedRevision: parent.revision });
console.log(`revision ${revision}: ${await textOf((await skills.resolveSkill(skill)).version)}`);
