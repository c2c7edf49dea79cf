// The real binary, its daemon and Chromium, for a script that the Rust harness has started in a world of its own.

import { execFileSync, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";

export const TIANWEN = process.env.TIANWEN ?? "tianwen";

/**
 * What a command prints with `--json`, whether its answer is yes or no.
 * @param {...string} words
 */
export function tianwen(...words) {
  const { status, stdout, stderr } = spawnSync(TIANWEN, ["--json", ...words], { encoding: "utf8" });
  if (status !== 0 && status !== 1) throw new Error(`tianwen ${words.join(" ")}: ${stderr}`);
  return JSON.parse(stdout);
}

/** @returns {string} */
export const link = () => tianwen("console").console;

export function launch() {
  /** @type {typeof import("playwright-core")} */
  const { chromium } = createRequire(import.meta.url)("playwright-core");
  return chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  });
}

/** A client that signs in as a page does. */
export async function client() {
  const [site, code] = link().split("#pass=");
  /** @type {(path: string, pass: string, body?: string) => Promise<never>} */
  const post = async (path, pass, body) => {
    const response = await fetch(site + path, { method: "POST", headers: { authorization: `Bearer ${pass}` }, body });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
    return /** @type {never} */ (response.json());
  };
  const { pass } = await post("session", code);
  /** @type {<Name extends keyof v1.Calls>(name: Name, request: v1.Calls[Name][0]) => Promise<v1.Calls[Name][1]>} */
  const call = (name, request) => post(`api/${name}`, pass, JSON.stringify(request));
  /** @type {typeof call} */
  const write = (name, request) => call(name, { ...request, idempotency_key: randomUUID() });
  return { call, write };
}

/**
 * A Goal with two Tasks done and a question open, as a Planner and a worker would leave it.
 * @param {string} scope
 * @param {string} objective
 */
export async function startGoal(scope, objective) {
  const { call, write } = await client();
  const criteria = [{ text: "The tests pass", check: "make test" }];
  const { id } = await write("Goals/StartGoal", {
    charter: { objective, criteria },
    terms: { scope, grants: { write: true } },
  });
  /** @type {(key: string, title: string, ...after: string[]) => v1.Request["PlannedTask"]} */
  const task = (key, title, ...depends_on) => ({
    key,
    depends_on,
    text: { title, instructions: "See the migration guide.", check: "true", writes: [key] },
  });
  const tasks = [
    task("survey", "List every caller of the old refund endpoint"),
    task("client", "Write the client for the new endpoint", "survey"),
    task("docs", "更新退款流程的中文文档", "survey"),
    {
      ...task("ask", "Should partial refunds stay possible?", "survey"),
      type: /** @type {const} */ ("TASK_TYPE_QUESTION"),
    },
    task("switch", "Move the callers to the new client", "client", "ask"),
    task("remove", "Remove the old endpoint", "switch", "docs"),
  ];
  await write("Goals/RevisePlan", {
    goal_id: id,
    expected_revision: (await call("Goals/GetGoal", { id })).revision,
    tasks,
    finishes: true,
  });
  for (const _ of ["survey", "client"]) {
    const { binding } = await write("Work/Lease", { job_id: id, worker: "crew", lease_seconds: 60, slots: 1 });
    await write("Work/Finish", { run_id: binding.run_id, result: { outcome: "OUTCOME_MET" } });
  }
  return id;
}
