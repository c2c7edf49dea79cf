// Elements from values. A string always becomes a text node, so nothing that was recorded can become markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {{ [Symbol.iterator](): Iterator<Child>, length: number }} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: never) => unknown)>} Attributes */

/** What would hide or reorder text: control characters, direction overrides, and the invisible tags. */
const UNSEEN = /(?![\n\t])[\p{Cc}\u200b\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;
const HANDLERS = ["onclick", "onchange", "onsubmit", "ontoggle"];

/** @param {string} text */
function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (unseen) => `\\u{${unseen.codePointAt(0)?.toString(16)}}`);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {string[]} classes
 * @param {(Attributes | Child)[]} parts
 */
function fill(element, classes, parts) {
  element.classList.add(...classes.filter(Boolean));
  for (const part of parts) {
    if (Array.isArray(part)) for (const child of part) fill(element, [], [child]);
    else if (part instanceof Node) element.append(part);
    else if (typeof part === "string" || typeof part === "number") element.append(visible(String(part)));
    else if (part) for (const [name, value] of Object.entries(part)) set(element, name, value);
  }
  return element;
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {Attributes[string]} value
 */
function set(element, name, value) {
  if (typeof value === "function") Reflect.set(element, name, value);
  // The content security policy allows a style only by this way.
  else if (name === "style") element.style.cssText = String(value);
  else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
}

/**
 * @param {string} selector Such as `a.button.primary`.
 * @param {...(Attributes | Child)} parts
 */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag || "div"), classes, parts);
}

/**
 * @param {string} selector
 * @param {...(Attributes | Child)} parts
 */
export function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Makes `shown` look like `wanted`, and keeps the focus, the selection, what is typed and what is unfolded.
 * @param {Node} shown
 * @param {Node} wanted
 */
export function morph(shown, wanted) {
  if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
  if (!(shown instanceof HTMLElement || shown instanceof SVGElement) || !(wanted instanceof Element)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else set(shown, name, value);
  }
  for (const name of HANDLERS) Reflect.set(shown, name, Reflect.get(wanted, name));
  if (wanted.hasAttribute("data-late")) return;

  const reusable = Map.groupBy([...shown.childNodes].reverse(), identity);
  const children = [...wanted.childNodes].map((child) => {
    const old = reusable.get(identity(child))?.pop();
    if (old) morph(old, child);
    return old ?? child;
  });
  for (const gone of [...reusable.values()].flat()) gone.remove();
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else shown.insertBefore(child, next);
  }
}
