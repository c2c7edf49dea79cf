// The court's pages in Chromium, with the scripted model of tests/harness/court.rs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { agree, faults, follow, page, sees } from "./tab.mjs";
import { link, tianwen } from "./world.mjs";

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
  assert.deepEqual(faults, []);
});
