/** Building elements. Text only ever becomes a text node, so nothing from a stream is parsed as HTML. */

const SERIES = 8;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Fills a select from [value, label] pairs, and picks the first of `wanted` that it has. */
export function offer(select, choices, ...wanted) {
  select.replaceChildren(...choices.map(([value, label]) => new Option(label, value)));
  const values = choices.map(([value]) => String(value));
  select.value = wanted.map(String).find((value) => values.includes(value)) ?? values[0];
}

/** A colour of the style sheet, with an opacity from 0 to 1. */
export function color(name, opacity = 1) {
  const base = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  return (
    base +
    Math.round(255 * opacity)
      .toString(16)
      .padStart(2, "0")
  );
}

export const series = (number) => `series-${number % SERIES}`;
