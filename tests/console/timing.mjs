// How long each page takes in Chromium, from its first call until its content is ready. Prints a Markdown table.

import { client, launch, link, startGoal } from "./world.mjs";

const LOADS = 30;

const { call } = await client();
const goal = await startGoal("shop", "Move the refunds");
const { tickets } = await call("Tickets/ListTickets", {});
const [ticket] = tickets.toSorted((a, b) => b.count - a.count);
const { candidate, pointer } = await call("Release/GetReleaseReceipt", { scope: "shop", name: "desk" });
const { workflows } = await call("Workflows/ListWorkflows", {});
const skill = `skills/${pointer.scope}/${pointer.name}`;
const pages = {
  "Needs you": "",
  Tickets: "tickets",
  [`A Ticket of ${ticket.count} Signals`]: `tickets/${ticket.id}`,
  Runs: "runs",
  "A Run": `runs/${ticket.latest?.run_id}`,
  "A Candidate": `candidates/${candidate?.id}`,
  Skills: "skills",
  "A Skill": skill,
  "Its blame": `${skill}?view=blame`,
  "Its lineage": `${skill}?view=lineage`,
  Goals: "goals",
  "A Goal": `goals/${goal}`,
  Decisions: "decisions",
  "A decision": `decisions/${workflows[0].goal_id}`,
  Court: "court",
  "Its costs": "court?view=costs",
  Ledger: "ledger",
};

const browser = await launch();
const page = await browser.newPage();
await page.goto(link());
await page.locator("main h1").waitFor();
console.log("| Page | First load | Median | p95 |\n| --- | --- | --- | --- |");
for (const [name, path] of Object.entries(pages)) {
  const times = [];
  for (let load = 0; load < LOADS; load++) {
    const timed = (/** @type {string} */ path) =>
      new Promise((done) => {
        const observer = new PerformanceObserver((seen) => {
          observer.disconnect();
          // The next load starts when this one is on the screen.
          requestAnimationFrame(() => setTimeout(done, 20, seen.getEntries()[0].duration));
        });
        observer.observe({ type: "measure" });
        if (location.hash === `#/${path}`) dispatchEvent(new Event("changed"));
        else location.hash = `#/${path}`;
      });
    times.push(Number(await page.evaluate(timed, path)));
  }
  if ((await page.title()).startsWith("Problem")) throw new Error(`${name}: ${await page.locator("main").innerText()}`);
  const sorted = times.toSorted((a, b) => a - b);
  const figures = [times[0], sorted[LOADS >> 1], sorted[Math.floor(LOADS * 0.95)]];
  console.log(`| ${name} | ${figures.map((ms) => `${ms.toFixed(1)} ms`).join(" | ")} |`);
}
await browser.close();
