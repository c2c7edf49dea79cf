// The keyboard. Everything can be reached with Tab too.

import { h } from "./dom.js";
import { SECTIONS, switchTheme } from "./frame.js";
import { tell } from "./parts/dialog.js";
import { facts } from "./parts/layout.js";
import { to } from "./route.js";

/** @param {number} by */
function step(by) {
  /** @type {HTMLElement[]} */
  const stops = Array.from(document.querySelectorAll("main .lead, main summary"));
  const place = stops.findIndex((stop) => (stop.closest(".row, tr") ?? stop).contains(document.activeElement));
  stops[Math.max(0, Math.min(stops.length - 1, place + by))]?.focus();
}

function help() {
  /** @type {(typed: string, meaning: string) => [HTMLElement[], string]} */
  const line = (typed, meaning) => [typed.split(" ").map((key) => h("kbd", key)), meaning];
  const singles = [...KEYS].map(([key, { meaning }]) => line(key, meaning));
  tell("Keys", facts([...singles, ...SECTIONS.map(({ key, name }) => line(`g ${key}`, name))]));
}

/** @type {Map<string, { meaning: string, act: () => void }>} */
const KEYS = new Map([
  ["j", { meaning: "Next entry", act: () => step(1) }],
  ["k", { meaning: "Previous entry", act: () => step(-1) }],
  ["/", { meaning: "Find", act: () => document.querySelector("input")?.focus() }],
  ["t", { meaning: "Light or dark", act: switchTheme }],
  ["?", { meaning: "These keys", act: help }],
]);

export function listenToKeys() {
  let isGoing = false;
  addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const section = isGoing && SECTIONS.find(({ key }) => key === event.key);
    isGoing = !isGoing && event.key === "g";
    if (section) location.hash = to([section.path]);
    else if (KEYS.has(event.key)) {
      event.preventDefault();
      KEYS.get(event.key)?.act();
    }
  });
}
