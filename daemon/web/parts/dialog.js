// Asking before something is done, and saying how it went.

import { Problem } from "../api.js";
import { h } from "../dom.js";
import { failure } from "./layout.js";

/** @typedef {import("../dom.js").Child} Child */

const TOAST_MS = 5000;

/** @param {string} text */
export function toast(text) {
  const shown = h(".toast", text);
  document.querySelector("#toasts")?.append(shown);
  setTimeout(() => shown.remove(), TOAST_MS);
}

/**
 * @param {string} title
 * @param {(close: () => void) => Child} content
 * @returns {Promise<void>} When it is closed.
 */
function open(title, content) {
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-label": title }));
  dialog.append(
    h(
      "",
      h("h2", title),
      content(() => dialog.close()),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  addEventListener("hashchange", () => dialog.close(), { once: true });
  return new Promise((closed) => dialog.addEventListener("close", () => closed(dialog.remove())));
}

/**
 * @param {string} title
 * @param {...Child} content
 */
export const tell = (title, ...content) =>
  open(title, (close) => [content, h(".actions", h("button", { onclick: close, autofocus: true }, "Close"))]);

/**
 * A form that stays open, with what was typed, until `submit` has succeeded.
 * @param {{ title: string, content: Child, confirm: string, isGrave?: boolean }} question
 * @param {(answers: Record<string, string>) => Promise<unknown>} submit
 * @returns {Promise<boolean>} Whether it did.
 */
export async function ask({ title, content, confirm, isGrave }, submit) {
  let isDone = false;
  await open(title, (close) => {
    const [trouble, yes] = [h(""), h(`button.${isGrave ? "grave" : "primary"}`, confirm)];
    /** @param {SubmitEvent} event */
    const onsubmit = async (event) => {
      event.preventDefault();
      const answers = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
      yes.toggleAttribute("disabled", true);
      try {
        await submit(Object.fromEntries(answers.map(([name, value]) => [name, `${value}`.trim()])));
        isDone = true;
        close();
      } catch (error) {
        trouble.replaceChildren(failure(Problem.of(error)));
        yes.toggleAttribute("disabled", false);
      }
    };
    return h(
      "form",
      { onsubmit },
      content,
      trouble,
      h(".actions", h("button", { type: "button", onclick: close }, "Cancel"), yes),
    );
  });
  return isDone;
}

/**
 * @param {string} name
 * @param {string} label
 * @param {import("../dom.js").Attributes} [attributes]
 */
export const field = (name, label, attributes = {}) =>
  h("label", label, h(attributes.rows ? "textarea" : "input", { name, autocomplete: "off", ...attributes }));

export const reason = () => field("reason", "Why, for the ledger (optional)");
