/** Building elements. Text only ever becomes a text node, so nothing from a stream is parsed as HTML. */

const SERIES = 8;
// A browser may read a file some time after the click that saves it.
const DOWNLOAD_MS = 60_000;

/** @typedef {Record<string, any>} Parts The elements of a page, by their `data-part`. */

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

/** An attribute whose value is a function listens for the event of that name. @param {string} tag */
export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

/** @param {string} tag */
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);

/** @param {Element} container @returns {Parts} */
export function partsOf(container) {
  const found = [...container.querySelectorAll("[data-part]")];
  return Object.fromEntries(found.map((element) => [element.getAttribute("data-part"), element]));
}

/**
 * Replaces an element's children, unless they are the same. The focus stays on the control with the same
 * `data-key`, so that a refresh does not interrupt the keyboard.
 * @param {Element} container @param {...Node} children
 */
export function refill(container, ...children) {
  const old = [...container.childNodes];
  if (old.length === children.length && old.every((child, at) => child.isEqualNode(children[at]))) return;
  const key = container.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  container.replaceChildren(...children);
  const same = [...container.querySelectorAll("[data-key]")].find(
    (each) => each.getAttribute("data-key") === key,
  );
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

/**
 * Shows a table that can scroll sideways, or nothing if there are no rows. A row's first cell heads it.
 * @param {HTMLElement} container @param {string} caption @param {any[]} headings @param {any[][]} rows
 */
export function showTable(container, caption, headings, rows) {
  const cells = (row) =>
    row.map((cell, at) => html(at ? "td" : "th", at ? {} : { scope: "row" }, ...[cell].flat()));
  const table = html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ...headings.map((heading) => html("th", { scope: "col" }, heading)))),
    html("tbody", {}, ...rows.map((row) => html("tr", {}, ...cells(row)))),
  );
  Object.assign(container, { hidden: !rows.length, tabIndex: 0, role: "group", ariaLabel: caption });
  container.classList.add("scrolls");
  refill(container, table);
}

/** A button in a table or a list, which keeps the focus through `refill`. */
export function rowButton(key, label, click, attributes = {}) {
  return html(
    "button",
    { type: "button", class: "link", "data-key": key, click, ...attributes },
    ...[label].flat(),
  );
}

/** Fills a select from [value, label] pairs, and picks the first of `wanted` that it has. */
export function offer(select, choices, ...wanted) {
  refill(select, ...choices.map(([value, label]) => new Option(label, value)));
  const values = choices.map(([value]) => String(value));
  select.value = wanted.map(String).find((value) => values.includes(value)) ?? values[0];
}

/** Hands the user a file. @param {Blob} content @param {string} name */
export function saveFile(content, name) {
  const href = URL.createObjectURL(content);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

/** Does what the user asked for, and shows its error, if any, in `alert`. @param {() => Promise<unknown>} action */
export async function attempt(alert, action) {
  alert.textContent = "";
  try {
    await action();
  } catch (error) {
    alert.textContent = error instanceof Error ? error.message : String(error);
  }
}

/** A colour of the style sheet, with an opacity from 0 to 1. @param {string} name */
export function color(name, opacity = 1) {
  const base = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const alpha = Math.round(255 * opacity).toString(16);
  return base + alpha.padStart(2, "0");
}

/** @param {number} number */
export const series = (number) => `series-${number % SERIES}`;

/** A dot of a colour of the style sheet. @param {string} tone */
export const swatch = (tone) => html("i", { class: `swatch ${tone}` });
