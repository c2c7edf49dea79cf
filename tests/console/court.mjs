// The court's pages in Chromium, with the scripted model of tests/harness/court.rs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { agree, faults, follow, page, sees } from "./tab.mjs";
import { client, link, tianwen } from "./world.mjs";

test("a decision waits at its checkpoints, and goes on by their rulings", async () => {
  await page.goto(link());
  const { goal_id } = tianwen("decide", "Should we move?");
  await follow("Should we move?");
  await agree("that is it", "Rule");
  await sees("Your ruling is recorded");
  tianwen("decide", "--resume", goal_id);
  await agree("2. Move", "Rule", "nearer to the sea");
  await sees("Move: nearer to the sea");
  assert.equal(tianwen("decide", "--resume", goal_id, "--yes").status, "done");
  await page.getByRole("region", { name: "Report" }).getByText("It pays.").waitFor();
  await sees("passed in advance");
});

test("the court shows the rank that a checked request has earned, and what it cost", async () => {
  tianwen("ask", "Write the code and its docs", "--check", "true", "--yes");
  const { call } = await client();
  const [{ role, xp, rank }] = (await call("Annals/ListMerits", {})).merits;
  assert.ok(xp > 0);
  await follow("Court");
  await page
    .locator(`.official[data-key="${role}"]`, { hasText: rank })
    .getByText(new RegExp(`^${xp} of`))
    .waitFor();
  await follow("Costs");
  await page.getByRole("region", { name: "By role" }).getByText("decide/menxia").waitFor();
  await sees("price unknown");
  assert.deepEqual(faults, []);
});
