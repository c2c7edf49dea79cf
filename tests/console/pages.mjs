// The console in Chromium, on the help desk of tests/harness/desk.rs. The tests follow one another.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";
import { agree, browser, faults, follow, open, page, press, sees, site } from "./tab.mjs";
import { client, link, startGoal, TIANWEN, tianwen } from "./world.mjs";

const MARKUP = `<img src=x onerror="alert(1)"><script>alert(2)</script><b>粗体</b>`;
const SKILL_FILE = "desk/SKILL.md";

/**
 * Real work whose tool failed with this text.
 * @param {string} session
 * @param {string} text
 */
async function failedRun(session, text) {
  const items = [
    { id: "1", message: { role: /** @type {const} */ ("ROLE_USER"), text: "请查一下退款" } },
    { id: "2", tool_call: { tool: "search", arguments: "{}", result: { text, is_error: true } } },
  ];
  const transcripts = [{ source: { runtime: "chat", session }, scope: "web", items }];
  return (await (await client()).call("Runs/RecordTranscripts", { transcripts })).receipts[0].id;
}

test("a link signs in once, and leaves nothing in the address", async () => {
  await page.goto(site);
  await sees("Sign in from a terminal");
  const once = link();
  await page.goto(once);
  await sees("Nothing is recorded yet");
  assert.equal(page.url(), `${site}#/`);
  assert.deepEqual(await page.context().cookies(), []);

  const stranger = await browser.newPage();
  await stranger.goto(once);
  await stranger.getByText("This link was used already").waitFor();
  await stranger.close();
});

test("a page of another origin gets nothing, even with the session's pass", async () => {
  const server = createServer((_, response) => response.end("<!doctype html>")).listen(0, "127.0.0.1");
  await once(server, "listening");
  const { pass } = JSON.parse(await page.evaluate(() => localStorage.session));
  const other = await browser.newPage();
  await other.goto(`http://127.0.0.1:${Object(server.address()).port}`);
  const asked = other.evaluate(
    ([site, pass]) =>
      fetch(`${site}api/Audit/GetStats`, { method: "POST", headers: { authorization: `Bearer ${pass}` }, body: "{}" }),
    [site, pass],
  );
  await assert.rejects(asked, /Failed to fetch/);
  await other.close();
  server.close();
});

test("from a Ticket to an approved Promotion, and a Rollback", async (t) => {
  const parent = readFileSync(SKILL_FILE, "utf8");
  tianwen("discover", "desk");
  // Without a reload.
  await follow(/wrong answer/);
  await sees("3 Signals in");
  await press("Draft and test a fix");
  await sees("tianwen improve desk");
  await press("Close");

  const attendant = spawn(TIANWEN, ["console", "--url", "--attend"], { stdio: ["ignore", "pipe", "ignore"] });
  t.after(() => attendant.kill());
  await once(attendant.stdout, "data");
  await press("Draft and test a fix");
  await page.locator(".row", { hasText: "passed" }).getByRole("link").click();
  await sees("passes at 20");
  await page.locator(".change.good", { hasText: "Answer: billing" }).first().waitFor();
  await page.getByRole("region", { name: "Fixed" }).locator("summary").first().click();
  assert.deepEqual(
    await page
      .locator(".arms:has(pre) pre")
      .first()
      .waitFor()
      .then(() => page.locator(".arms pre").allTextContents()),
    ["unsure", "billing"],
  );

  await agree("Reject", "Reject", "too long");
  await sees("too long");
  assert.equal(tianwen("promote", "desk").promoted, false);
  await agree("Approve after all", "Approve");
  await sees("desk is promoted.");
  assert.equal(tianwen("why", "desk").authorization.kind, "approval");
  assert.match(readFileSync(SKILL_FILE, "utf8"), /Answer: billing/);

  await follow("desk");
  await follow("Blame");
  await page.locator(".blame.learned", { hasText: "Answer: billing" }).getByText("@2").first().waitFor();
  await follow("Lineage");
  await sees("@2, by promotion");
  await follow("Overview");
  await agree("Roll back", "Roll back", "misroutes refunds");
  await sees("The folder of desk follows.");
  await sees("misroutes refunds");
  assert.equal(tianwen("skill", "show", "desk").revision, 3);
  assert.equal(readFileSync(SKILL_FILE, "utf8"), parent);

  tianwen("consent", "grant", "--runtime", "default");
  await open("tickets");
  await follow(/wrong answer/);
  await press("Analyze once");
  await sees("Analyzed.");
  await page.getByRole("region", { name: "Analysis" }).locator("pre").waitFor();
});

test("the ledger is filtered, verified, and seen as it was", async () => {
  await open("ledger");
  await press("Verify");
  await sees(/events verified/);
  await press("Close");
  await page.getByLabel("Kind").selectOption("pointer-moved");
  await page.locator("tbody tr").nth(3).waitFor({ state: "detached" });
  await page.locator("tbody button").nth(1).click();
  await follow("View everything as of this event");
  await sees("Nothing can be changed here");
  await follow("Skills");
  await follow("desk");
  await page.locator(".heading").getByText("@2").waitFor();
  assert.ok(await page.getByRole("button", { name: "Roll back" }).isDisabled());
  await follow("Back to now");
  await page.locator(".heading").getByText("@3").waitFor();
});

test("markup in a tool's result, a note and a Skill shows as text", async () => {
  const showsAsText = async () => {
    await sees(MARKUP);
    assert.equal(await page.locator("main img, main script, main b:text-is('粗体')").count(), 0);
  };
  await open(`runs/${await failedRun("markup", MARKUP)}`);
  await page.locator(".tool summary").click();
  await showsAsText();
  await agree("This was wrong", "Send", MARKUP);
  await page.waitForURL(/tickets/);
  await page.locator("h1", { hasText: MARKUP }).waitFor();
  await showsAsText();

  writeFileSync("marked.md", `${readFileSync(SKILL_FILE, "utf8")}${MARKUP}\nkeep\u202ethis\n`);
  tianwen("skill", "override", "desk", "marked.md", "--reason", "to see it");
  await open("skills/shop/desk?view=blame");
  await sees("keep\\u{202e}this");
  await showsAsText();
  await follow(/^candidate-/);
  await page.locator(".diff").waitFor();
  await showsAsText();
});

test("a canary that finds a release worse raises an alarm", async () => {
  const { call, write } = await client();
  const skill = { scope: "shop", name: "desk" };
  const released = tianwen("watch", "desk", "--canary", "50").pointer.version;
  await open("");
  while (!(await call("Watches/GetWatch", skill)).proposes_rollback) {
    const { id } = await write("Runs/BindRun", { scope: "shop", skills: ["desk"], source: { runtime: "chat" } });
    const [given] = (await call("Runs/GetRun", { id })).binding.manifest;
    await write("Runs/RecordOutcome", {
      run_id: id,
      result: { outcome: given.version === released ? "OUTCOME_NOT_MET" : "OUTCOME_MET" },
    });
  }
  await follow("desk should be rolled back");
  await page
    .locator("tr", { hasText: "active" })
    .getByText(/^0% of/)
    .waitFor();
  await agree("Keep this version", "Keep");
  await page.getByText("The canary found").waitFor({ state: "detached" });
  assert.deepEqual((await call("Console/GetAgenda", {})).alarms, []);
});

test("a CSV carries no formula", async () => {
  const notes = ["=NOW()", "+SUM(A1)", "-PI()", "@cmd", "＝TODAY()", 'a",=3', "b;=4"];
  for (const note of notes) tianwen("feedback", await failedRun(note, "no"), "--bad", `--note=${note}`);
  await open("tickets");
  const [download] = await Promise.all([page.waitForEvent("download"), sees("b;=4").then(() => press("Download CSV"))]);
  const text = readFileSync(await download.path(), "utf8");
  for (const cell of [...notes.slice(0, 5).map((note) => `'${note}`), 'a"",=3', "b;'=4"])
    assert.ok(text.includes(`,"${cell}",`), `${cell} in ${text}`);
});

test("Tickets are reviewed, merged and dismissed", async () => {
  const statusOf = (/** @type {string} */ title) =>
    tianwen("ticket", "list", "--all").tickets.find((/** @type {v1.Ticket} */ one) => one.title === title);
  await follow("@cmd");
  await press("Mark reviewed");
  await page.locator(".badge", { hasText: "reviewed" }).waitFor();
  await press("Merge");
  await page.getByLabel("Merge into").selectOption(statusOf("b;=4").id);
  await page.getByRole("dialog").getByRole("button", { name: "Merge" }).click();
  await sees("2 Signals in");
  await agree("Dismiss", "Dismiss", "a test");
  await page.locator(".badge", { hasText: "dismissed" }).waitFor();
  assert.equal(tianwen("ticket", "show", page.url().split("/").at(-1) ?? "").status, "dismissed");
});

test("a Goal is answered, guided, paused and resumed", async () => {
  const id = await startGoal("shop", "Move the refunds");
  await open("");
  await follow("Move the refunds");
  await page.locator(".vertex").nth(5).waitFor();
  await agree("Answer", "Answer", "yes, keep them");
  await agree("Guide", "Send", "mind the invoices");
  await press("Pause");
  await press("Resume");
  await page.getByRole("button", { name: "Pause" }).waitFor();
  const { status, asking, guidance } = tianwen("goal", "show", id);
  assert.deepEqual([status, asking, guidance], ["running", [], ["mind the invoices"]]);
});

test("the keyboard reaches a record, and no page is wider than a phone", async () => {
  await page.keyboard.type("gs");
  await page.locator("h1", { hasText: "Skills" }).waitFor();
  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await sees("Pointer history");

  await page.setViewportSize({ width: 360, height: 700 });
  const candidate = tianwen("candidate", "list", "desk").candidates.find(
    (/** @type {{ verdict: string }} */ one) => one.verdict === "pass",
  );
  const paths = [
    "",
    "tickets",
    `tickets/${candidate.ticket_id}`,
    "runs",
    `candidates/${candidate.id}`,
    "skills/shop/desk?view=lineage",
    "goals",
    "ledger",
  ];
  for (const path of paths) {
    await open(path);
    await page.locator(`main[data-key="#/${path.split("?")[0]}"] h1`).waitFor();
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, path);
  }
});

test("a diff keeps every line, and matches as many as can be", async () => {
  const wrong = await page.evaluate(async (module) => {
    /** @type {typeof import("../../daemon/web/diff.js")} */
    const { changes } = await import(module);
    let seed = 1;
    const draw = (/** @type {number} */ below) => {
      seed = (seed * 48271) % 2147483647;
      return seed % below;
    };
    const text = () => Array.from({ length: draw(12) }, () => "abc"[draw(3)]);
    /** @type {(a: string[], b: string[]) => number} */
    const longest = (a, b) => {
      const best = Array.from({ length: b.length + 1 }, () => 0);
      for (const line of a) {
        const last = [...best];
        for (const [at, other] of b.entries())
          best[at + 1] = line === other ? last[at] + 1 : Math.max(last[at + 1], best[at]);
      }
      return best[b.length];
    };
    return Array.from({ length: 3000 }, () => [text(), text()]).find(([before, after]) => {
      const lines = changes(before, after);
      const side = (/** @type {"old" | "now"} */ name) => lines.filter((line) => line[name]).map((line) => line.text);
      return (
        `${side("old")} ${side("now")}` !== `${before} ${after}` ||
        lines.length !== before.length + after.length - longest(before, after)
      );
    });
  }, `${site}diff.js`);
  assert.equal(wrong, undefined);
});

test("signing out ends the session, and nothing went wrong on the way", async () => {
  const session = await page.evaluate(() => localStorage.session);
  await press("Sign out");
  await sees("Sign in from a terminal");
  const headers = { authorization: `Bearer ${JSON.parse(session).pass}` };
  assert.equal((await fetch(`${site}api/Audit/GetStats`, { method: "POST", headers, body: "{}" })).status, 401);
  assert.deepEqual(faults, []);
});
