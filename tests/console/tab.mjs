// One tab of Chromium, and what a person does in it.

import { after } from "node:test";
import { launch, link } from "./world.mjs";

export const browser = await launch();
export const page = await browser.newPage();
export const [site] = link().split("#");
/** @type {string[]} What no page may do. */
export const faults = [];
page.on("pageerror", (error) => faults.push(`${error.stack}`));
page.on("dialog", (dialog) => faults.push(`an alert: ${dialog.message()}`));
page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
page.on("request", (request) => request.url().includes(site) || faults.push(`a request to ${request.url()}`));
after(() => browser.close());

/** @param {string} path */
export const open = (path) => page.goto(`${site}#/${path}`);
/** @param {string | RegExp} text */
export const sees = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();
/** @param {string} name */
export const press = (name) => page.getByRole("button", { name, exact: true }).first().click();
/** @param {string | RegExp} name */
export const follow = (name) => page.getByRole("link", { name }).first().click();

/**
 * Presses a button, and then one of the dialog that it opens.
 * @param {string} name
 * @param {string} confirm
 * @param {string} [text]
 */
export async function agree(name, confirm, text) {
  await press(name);
  const dialog = page.getByRole("dialog");
  if (text) await dialog.getByRole("textbox").fill(text);
  await dialog.getByRole("button", { name: confirm, exact: true }).click();
}
