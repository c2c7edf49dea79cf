// Written by `tianwen connect`. Hands an agent's events to `tianwen hook`, and never throws.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";

/**
 * @typedef {{ name: string, description: string, prompt: string }} Command
 * @typedef {{ session_id: string, cwd?: string, transcript_path?: string, source?: string }} Session
 */

/** @type {{ program: string, env: Record<string, string>, commands: Command[] }} */
export const settings = JSON.parse(readFileSync(new URL("settings.json", import.meta.url), "utf8"));

/**
 * Resolves to what the model is to be told, which is mostly nothing.
 * @param {string} agent
 * @param {"SessionStart" | "UserPromptSubmit" | "Stop"} event
 * @param {Session} session
 * @returns {Promise<string>}
 */
export async function hook(agent, event, session) {
  const input = JSON.stringify({ hook_event_name: event, ...session });
  const options = { env: { ...process.env, ...settings.env }, timeout: 3000 };
  try {
    /** @type {string} */
    const said = await new Promise((resolve) => {
      const child = execFile(settings.program, ["hook", agent], options, (_error, stdout) => resolve(stdout));
      child.stdin?.on("error", () => {}).end(input);
    });
    return said ? JSON.parse(said).hookSpecificOutput.additionalContext : "";
  } catch {
    return "";
  }
}
