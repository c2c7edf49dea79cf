// What surrounds every page.

import { asOf, session, signOut } from "./api.js";
import { h, svg } from "./dom.js";
import { command } from "./parts/layout.js";
import { current, to } from "./route.js";
import { capital, number, stamp } from "./words.js";

/** `also` names the sections that have no entry of their own. */
export const SECTIONS = [
  { path: "", name: "Needs you", key: "n", icon: "M3 13h5l1.5 3h5l1.5-3h5M3 13l3-8h12l3 8v6H3z" },
  { path: "tickets", name: "Tickets", key: "t", icon: "M5 21V4h13l-3 4.5 3 4.5H5" },
  { path: "runs", name: "Runs", key: "r", icon: "M3 12h4l3-7 4 14 3-7h4" },
  {
    path: "skills",
    name: "Skills",
    key: "s",
    icon: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
    also: ["candidates", "evaluations"],
  },
  { path: "goals", name: "Goals", key: "g", icon: "M12 3a9 9 0 1 0 .01 0M12 8a4 4 0 1 0 .01 0" },
  {
    path: "decisions",
    name: "Decisions",
    key: "d",
    icon: "M12 21v-8M12 13L6 7V3M12 13l6-6V3M3.5 5.5L6 3l2.5 2.5M15.5 5.5L18 3l2.5 2.5",
  },
  {
    path: "court",
    name: "Court",
    key: "c",
    icon: "M2 9c4 0 8-2 10-5 2 3 6 5 10 5l-2 2H4zM6 11v9M18 11v9M12 11v9M3 20h18",
  },
  { path: "ledger", name: "Ledger", key: "l", icon: "M5 3h14v18H5zM9 8h6M9 12h6M9 16h3" },
];

const brand = () =>
  h("a.brand", { href: to([]) }, h("img", { src: "icon.svg", alt: "" }), "Tianwen", h("small", { lang: "zh" }, "天问"));

export function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

/** @param {SubmitEvent} event */
function search(event) {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  location.hash = to(["find"], { text: `${new FormData(form).get("text")}`.trim() });
  form.reset();
}

/**
 * @param {HTMLElement} main
 * @param {v1.Position | null} moment
 * @param {boolean} isLive
 */
export function frame(main, moment, isLive) {
  const [section, { actor, role }] = [current().path[0], session()];
  const entries = SECTIONS.map(({ path, name, icon, also }) => {
    const isHere = path === section || also?.includes(section);
    const drawing = svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: icon }));
    return h("a", { href: to([path]), "aria-current": isHere && "page" }, drawing, name);
  });
  const side = h(
    "aside",
    brand(),
    h(
      "form",
      { role: "search", onsubmit: search },
      h("input", {
        name: "text",
        placeholder: "Find an id or text",
        "aria-label": "Find an id or text",
        autocomplete: "off",
        required: true,
      }),
      h("kbd", "/"),
    ),
    h("nav", { "aria-label": "Sections" }, entries),
    h(
      "footer",
      !asOf && h(`.pulse.${isLive ? "" : "lost"}`, h("span.on", "Live"), h("span.off", "No daemon")),
      h("span.who", { title: `Signed in with the role ${role}` }, actor),
      h("button.plain", { onclick: switchTheme }, "Theme"),
      h("button.plain", { onclick: () => signOut().finally(() => location.reload()) }, "Sign out"),
    ),
  );
  const past =
    asOf > 0 &&
    h(
      ".past",
      `As of event ${number(asOf)}${moment ? `, ${stamp(moment.time_us)}` : ""}. Nothing can be changed here.`,
      h("a", { href: `./${location.hash}` }, "Back to now"),
    );
  return [
    h("button.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to the content"),
    side,
    h(".sheet", past, main),
  ];
}

/** @param {string} why What was wrong with the link, if there was one. */
export function signedOut(why) {
  const advice = `${why ? `${capital(why)}. ` : ""}This command opens the console, signed in:`;
  return h("main.gate", brand(), h("h1", "Sign in from a terminal"), h("p", advice), command("tianwen console"));
}
