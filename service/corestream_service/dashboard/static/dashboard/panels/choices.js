/** Controls that set options of the address: a select, a range of time, and a filter on tags. */

import { html, offer, refill, rowButton } from "../dom.js";
import { duration, tagLabel, tagText } from "../format.js";

/** @typedef {import("../state.js").State} State */

const LATEST_SECONDS = [10, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400];

/**
 * Ties a select to an option, and returns the function that gives its value. `others` are cleared with it.
 * @param {State} state @param {string} option @param {any[][]} choices @param {string | number} fallback
 */
export function choose(state, select, option, choices, fallback = "", others = {}) {
  const values = choices.map(([value]) => String(value));
  const value = () =>
    [state.get(option), String(fallback)].find((each) => each && values.includes(each)) ?? values[0];
  offer(select, choices, value());
  select.onchange = () => state.set({ [option]: select.value, ...others });
  state.watch(
    () => [value()],
    () => offer(select, choices, value()),
  );
  return value;
}

/** The options `since` and `until` with this prefix. `whole` names having neither. @param {State} state */
export function chooseRange(state, container, prefix, whole) {
  const { window } = state.settings;
  container.hidden = !window;
  if (!window) return;
  const latest = LATEST_SECONDS.filter(
    (seconds) => seconds >= window.bucket_seconds && seconds < window.bucket_seconds * window.keep_buckets,
  );
  const presets = latest.map((seconds) => [`-${seconds}s `, `Last ${duration(seconds).replace(/^1 /, "")}`]);
  const select = html("select");
  select.onchange = () => {
    const [since, until] = select.value.split(" ");
    state.set({ [`${prefix}since`]: since, [`${prefix}until`]: until });
  };
  const fields = ["since", "until"].map((end) => {
    const field = html("input", { type: "datetime-local", step: 1 });
    field.onchange = () =>
      state.set({ [prefix + end]: field.value && new Date(field.value).getTime() / 1000 });
    return field;
  });
  const labelled = (text, control) => html("label", {}, text, control);
  container.replaceChildren(
    labelled("Range", select),
    labelled("from", fields[0]),
    labelled("to", fields[1]),
  );

  const ends = () => [state.get(`${prefix}since`), state.get(`${prefix}until`)];
  state.watch(ends, () => {
    const choices = [[" ", whole], ...presets];
    const value = ends().join(" ");
    const own = ends().map((end) => (Number(end) > 0 ? "" : end));
    const label = own.some(Boolean) ? `${own[0] || "…"} to ${own[1] || "…"}` : "Chosen times";
    offer(select, choices.some(([each]) => each === value) ? choices : [...choices, [value, label]], value);
    ends().forEach((end, at) => {
      if (document.activeElement !== fields[at])
        fields[at].value = Number(end) > 0 ? localTime(1000 * Number(end)) : "";
    });
  });
}

/** As a field of type datetime-local takes it. @param {number} time In milliseconds. */
function localTime(time) {
  const shifted = new Date(time - 60_000 * new Date(time).getTimezoneOffset());
  return Number.isNaN(shifted.getTime()) ? "" : shifted.toISOString().slice(0, 19).replace(/:00$/, "");
}

/**
 * The option `where` with this prefix: a field that adds a term, and a button that removes each one.
 * @param {State} state @param {Map<string, any[]>} seen Each tag's values.
 */
export function chooseWhere(state, container, prefix, seen) {
  const { tags } = state.settings;
  container.hidden = !tags;
  if (!tags) return;
  const option = `${prefix}where`;
  const tag = html("select", { "aria-label": "Tag" });
  const values = html("datalist", { id: `${option}-values` });
  const value = html("input", { list: values.id, "aria-label": "Value", placeholder: "value", size: 10 });
  const terms = html("span", { class: "controls" });
  const submit = (event) => {
    event.preventDefault();
    state.set({ [option]: [...new Set([...state.all(option), `${tag.value}:${value.value}`])] });
    value.value = "";
  };
  value.onfocus = () =>
    refill(values, ...(seen.get(tag.value) ?? []).map((each) => new Option(tagLabel(each), tagText(each))));
  offer(
    tag,
    tags.map((name) => [name, name]),
  );
  const add = html("button", { type: "submit" }, "Filter");
  container.replaceChildren(html("form", { class: "controls", submit }, tag, value, values, add), terms);
  state.watch(
    () => [JSON.stringify(state.all(option))],
    () => {
      const chip = (term) => {
        const remove = () => {
          state.set({ [option]: state.all(option).filter((each) => each !== term) });
          value.focus();
        };
        return rowButton(term, `${term} ×`, remove, {
          class: "chip",
          "aria-label": `Remove the filter ${term}`,
        });
      };
      refill(terms, ...state.all(option).map(chip));
    },
  );
}
