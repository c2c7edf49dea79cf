// The daemon's gRPC calls, as JSON. `v1` holds the types of the .proto files.

/** @typedef {{ pass: string, actor: string, role: string }} Session */

/** The event as of which everything is shown, or 0 for now. */
export const asOf = Number(new URLSearchParams(location.search).get("at")) || 0;

export class Problem extends Error {
  /**
   * @param {number} status Of HTTP; 0 if the daemon was not reached.
   * @param {{ message: string, reason?: string, hint?: string }} error
   */
  constructor(status, { message, reason = "", hint = "" }) {
    super(message);
    this.status = status;
    this.reason = reason;
    this.hint = hint;
  }

  /** @param {unknown} error */
  static of(error) {
    return error instanceof Problem ? error : new Problem(500, { message: String(error) });
  }
}

/** @returns {Session} */
export const session = () => JSON.parse(localStorage.getItem("session") ?? '{"pass": "", "actor": "", "role": ""}');

/**
 * @param {string} path
 * @param {RequestInit} request
 */
async function send(path, request) {
  const headers = { authorization: `Bearer ${session().pass}`, ...request.headers };
  const response = await fetch(path, { method: "POST", ...request, headers }).catch(() => {
    throw new Problem(0, { message: "The daemon does not answer.", hint: "If it has stopped: tianwen console" });
  });
  const answer = await response.json().catch(() => ({ error: { message: response.statusText } }));
  if (!response.ok) throw new Problem(response.status, answer.error);
  return answer;
}

/** @param {string} pass Of a link. */
export async function signIn(pass) {
  const given = await send("session", { headers: { authorization: `Bearer ${pass}` } });
  localStorage.setItem("session", JSON.stringify(given));
}

export async function signOut() {
  await send("session", { method: "DELETE" }).finally(() => localStorage.removeItem("session"));
}

/**
 * @template {keyof v1.Calls} Name
 * @param {Name} name
 * @param {v1.Calls[Name][0]} [request]
 * @param {{ at?: number, signal?: AbortSignal }} [options]
 * @returns {Promise<v1.Calls[Name][1]>}
 */
export function call(name, request = {}, { at = asOf, signal } = {}) {
  return send(`api/${name}`, { body: JSON.stringify(request), headers: at ? { "tianwen-at": `${at}` } : {}, signal });
}

/**
 * @template {keyof v1.Calls} Name
 * @param {Name} name
 * @param {v1.Calls[Name][0]} request
 */
export function write(name, request) {
  return call(name, { ...request, idempotency_key: crypto.randomUUID() });
}

/**
 * A paged list, to its end or until it has `most` entries.
 * @template {keyof v1.Calls} Name
 * @template {keyof v1.Calls[Name][1]} Field
 * @param {Name} name
 * @param {Field} field The one that has the entries.
 * @param {v1.Calls[Name][0]} request
 */
export async function listed(name, field, request, most = Infinity) {
  const entries = [];
  let token = "";
  do {
    /** @type {v1.Calls[Name][1]} */
    const answer = await call(name, { ...request, page: { size: Math.min(1000, most - entries.length), token } });
    entries.push(.../** @type {unknown[]} */ (answer[field]));
    token = "next_page" in answer ? answer.next_page : "";
  } while (token && entries.length < most);
  return { entries: /** @type {v1.Calls[Name][1][Field]} */ (entries), hasMore: token !== "" };
}

/**
 * Nothing, where the record is erased or there is none.
 * @template T
 * @param {Promise<T>} answer
 */
export function ifThere(answer) {
  return answer.catch((/** @type {Problem} */ problem) => {
    if (problem.status === 404 || problem.reason === "erased") return null;
    throw problem;
  });
}
