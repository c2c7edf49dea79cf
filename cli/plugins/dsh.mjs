// Written by `tianwen connect`. A DSH plugin that records sessions, and brings them the notices of their Goals.
import { randomUUID } from "node:crypto";
import { hook } from "./tianwen/hook.mjs";

/**
 * @typedef {{ id: string, cwd?: string, delegationDepth?: number }} Header
 * @typedef {{ source: { kind: string }, [key: string]: unknown }} Message
 * @typedef {{ agent: { session: { header: Header } }, source?: string, status?: string, messages?: Message[] }} Event
 * @typedef {{ kind: string, messages: Message[] }} Decision
 * @typedef {object} Context
 * @property {(event: string, listener: (event: Event, next: () => Promise<Decision>) => unknown) => void} on
 * @property {(service: string) => { locate?: (header: Header) => { path: string } | undefined } | undefined} get
 */

export const name = "tianwen";

/** @param {Context} ctx */
export function apply(ctx) {
  /**
   * @param {Parameters<typeof hook>[1]} what
   * @param {Event} event
   */
  const tell = (what, { agent, source }) => {
    const { header } = agent.session;
    const transcript_path = ctx.get("sessionPersistence")?.locate?.(header)?.path;
    return hook("dsh", what, { session_id: header.id, cwd: header.cwd, transcript_path, source });
  };

  ctx.on("agent/created", async (event) => {
    if (!event.agent.session.header.delegationDepth) await tell("SessionStart", event);
  });

  ctx.on("agent/pre-step", async (event, next) => {
    const decision = await next();
    if (decision.kind !== "enter" || !event.messages?.some(({ source }) => source.kind === "user")) return decision;
    const text = await tell("UserPromptSubmit", event);
    const notice = { id: randomUUID(), role: "user", content: [{ type: "text", text }], source: { kind: name } };
    return text ? { ...decision, messages: [...decision.messages, notice] } : decision;
  });

  ctx.on("agent/status", (event) => {
    if (event.status === "idle") tell("Stop", event);
  });
}
