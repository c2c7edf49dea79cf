// Written by `tianwen connect`. An OpenCode plugin that records sessions, and adds Tianwen's tools and commands.
import { hook, settings } from "./tianwen/hook.mjs";

/**
 * @typedef {{ mcp?: Record<string, object>, command?: Record<string, object> }} Config
 * @typedef {{ id: string, directory: string, parentID?: string }} Info
 * @typedef {{ type: string, properties: { info: Info, sessionID: string } }} Event
 * @typedef {{ message: { id: string, sessionID: string }, parts: { id: string, [key: string]: unknown }[] }} Prompt
 */

/** @param {{ directory: string }} project */
export const Tianwen = async ({ directory: cwd }) => {
  /** @type {Promise<unknown>} */
  let started = Promise.resolve();
  /** @type {Set<string>} */
  const subAgents = new Set();

  return {
    /** @param {Config} config */
    async config(config) {
      const server = { type: "local", command: [settings.program, "mcp"], environment: settings.env };
      config.mcp = { tianwen: server, ...config.mcp };
      config.command ??= {};
      for (const { name, description, prompt } of settings.commands) {
        const free = name in config.command ? `tianwen-${name}` : name;
        config.command[free] ??= { description, template: `${prompt}\nTheir words: $ARGUMENTS` };
      }
    },

    /** @param {{ event: Event }} happened */
    async event({ event: { type, properties } }) {
      if (type === "session.created" && properties.info.parentID) {
        subAgents.add(properties.info.id);
      } else if (type === "session.created") {
        started = hook("opencode", "SessionStart", { session_id: properties.info.id, cwd });
      } else if (type === "session.idle") {
        await hook("opencode", "Stop", { session_id: properties.sessionID, cwd });
      }
    },

    /**
     * @param {unknown} _input
     * @param {Prompt} prompt
     */
    async "chat.message"(_input, { message: { id: messageID, sessionID }, parts }) {
      const last = parts.at(-1);
      if (!last || subAgents.has(sessionID)) return;
      await started;
      const text = await hook("opencode", "UserPromptSubmit", { session_id: sessionID, cwd });
      // Parts are ordered by their ids.
      if (text) parts.push({ id: `${last.id}t`, messageID, sessionID, type: "text", text, synthetic: true });
    },
  };
};
