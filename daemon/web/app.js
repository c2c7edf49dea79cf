// Signs in, shows the page that the address names, and shows it again whenever the ledger grows.

import { asOf, call, Problem, signIn } from "./api.js";
import { h, morph } from "./dom.js";
import { frame, signedOut } from "./frame.js";
import { listenToKeys } from "./keys.js";
import { agenda } from "./pages/agenda.js";
import { candidate, evaluation } from "./pages/candidate.js";
import { court } from "./pages/court.js";
import { decision, decisions } from "./pages/decision.js";
import { find } from "./pages/find.js";
import { goal, goals } from "./pages/goal.js";
import { ledger } from "./pages/ledger.js";
import { run } from "./pages/run.js";
import { runs } from "./pages/runs.js";
import { skill, skills } from "./pages/skill.js";
import { ticket, tickets } from "./pages/ticket.js";
import { empty, failure } from "./parts/layout.js";
import { current } from "./route.js";

/** @typedef {(route: import("./route.js").Route) => Promise<import("./route.js").Page>} Loader */

/** @type {Map<string, Loader[]>} For each section, its list and then its one record. */
const PAGES = new Map([
  ["", [agenda]],
  ["tickets", [tickets, ticket]],
  ["runs", [runs, run]],
  ["skills", [skills, skill]],
  ["candidates", [skills, candidate]],
  ["evaluations", [skills, evaluation]],
  ["goals", [goals, goal]],
  ["decisions", [decisions, decision]],
  ["court", [court]],
  ["ledger", [ledger]],
  ["find", [find]],
]);
const LEAST_PAUSE_MS = 500;
/** An open page takes at most about a fifth of the daemon's time, however slow its query. */
const PAUSE_PER_LOAD = 4;
const RETRY_MS = 3000;

const root = document.querySelector("#app") ?? document.body;
const state = { turn: 0, path: "", loadMs: 0, isLive: true, linkProblem: "" };

/** @returns {Promise<import("./route.js").Page | Problem>} */
async function load() {
  try {
    const route = current();
    const loader = PAGES.get(route.path[0])?.[route.path[1] ? 1 : 0];
    return (
      (await loader?.(route)) ?? { title: "Not found", body: empty("There is no such page", "Pick one from the menu.") }
    );
  } catch (error) {
    return Problem.of(error);
  }
}

async function show() {
  const [turn, start, path] = [++state.turn, performance.now(), location.hash.split("?")[0]];
  const isNew = path !== state.path || !root.firstChild;
  const [page, moment] = await Promise.all([
    load(),
    asOf ? call("History/Locate", { sequence: asOf }, { at: 0 }).catch(() => null) : null,
  ]);
  if (turn !== state.turn) return;
  state.loadMs = performance.measure("page", { start }).duration;
  const isNavigation = document.body.classList.contains("loading");
  document.body.classList.remove("loading");
  const isProblem = page instanceof Problem;
  if (isProblem && page.status === 401) return root.replaceChildren(signedOut(state.linkProblem));
  state.isLive = !isProblem || page.status !== 0;
  // What was last known is worth more than an error.
  if (!state.isLive && !isNew) return void root.querySelector(".pulse")?.classList.add("lost");

  const { title, body } = isProblem ? { title: "Problem", body: failure(page) } : page;
  document.title = `${title} · Tianwen`;
  morph(root, h("", { id: "app" }, frame(h("main", { tabindex: -1, "data-key": path }, body), moment, state.isLive)));
  if (isNew && state.path) {
    scrollTo(0, 0);
    root.querySelector("main")?.focus({ preventScroll: true });
  }
  const plane = root.querySelector(".plane");
  if (isNavigation) plane?.scrollTo((plane.scrollWidth - plane.clientWidth) / 2, 0);
  state.path = path;
}

/** @param {number} ms */
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

/** A hidden tab asks nothing, because a browser has only six connections for all the tabs of one site. */
async function follow() {
  for (let sequence = 0; ; ) {
    const hiding = new AbortController();
    const changed = new Promise((wake) => addEventListener("visibilitychange", wake, { signal: hiding.signal }));
    const news = document.hidden ? [] : [call("Console/AwaitEvents", { sequence }, { signal: hiding.signal })];
    const head = await Promise.race([...news, changed.then(() => undefined)]).catch(() => null);
    hiding.abort();
    if (head === undefined) continue;
    await show();
    sequence = head?.sequence ?? 0;
    await sleep(head ? Math.max(LEAST_PAUSE_MS, PAUSE_PER_LOAD * state.loadMs) : RETRY_MS);
  }
}

async function arrive() {
  const [, pass] = location.hash.match(/^#pass=(.*)/) ?? [];
  if (pass) {
    history.replaceState(null, "", "#/");
    await signIn(pass).catch((/** @type {Problem} */ problem) => {
      state.linkProblem = problem.message;
    });
  }
  document.body.classList.add("loading");
  await show();
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
addEventListener("hashchange", arrive);
addEventListener("changed", show);
listenToKeys();
await arrive();
if (!asOf) follow();
