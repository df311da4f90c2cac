/** A drift report on two sides that the user chooses, and a changed column before and after. */

import { ask } from "../api.js";
import { html, refill, rowButton, showTable } from "../dom.js";
import { feed } from "../feed.js";
import { moment, real, tagLabel, tagText } from "../format.js";
import { KINDS, marksOf } from "../kinds.js";
import { chartOn } from "../plot/charts.js";
import { showHistogram } from "../plot/histogram.js";
import { choose, chooseRange, chooseWhere } from "./choices.js";
import { showMonitors } from "./monitors.js";

/** @typedef {import("../state.js").State} State */
/** @typedef {import("../dom.js").Parts} Parts */

const MOST_ROWS = 8;
const CHANGES = {
  level: "a move of level",
  spread: "a change of spread",
  correlation: "a change of correlation",
  missing: "a change in missing values",
  outliers: "a change in outliers",
  shape: "a change of shape",
  share: "a change in a group's share",
};

/** @param {State} state @param {Parts} parts @param {Map<string, any[]>} seen Each tag's values. */
export function showDrift(state, parts, seen) {
  const tags = state.settings.tags ?? [];
  chooseRange(state, parts["reference-range"], "reference_", "All the rest");
  chooseRange(state, parts["current-range"], "current_", "Whole window");
  for (const side of ["reference", "current"]) chooseWhere(state, parts[`${side}-where`], `${side}_`, seen);
  parts["drift-grouping"].hidden = !tags.length;
  const by = choose(state, parts["drift-by"], "drift_by", [
    ["", "(no groups)"],
    ...tags.map((name) => [name, name]),
  ]);

  function request() {
    const [reference, current] = ["reference_", "current_"].map((prefix) => sideOf(state.part(prefix)));
    const isChosen = JSON.stringify(reference) !== JSON.stringify(current);
    return isChosen ? { reference, current, by: by() || undefined } : null;
  }

  feed(state, parts.report, {
    question: () => (state.get("tab") === "drift" ? request() : null),
    load: (body, signal) => ask(`${state.path}/drift`, { body, signal }),
    show: (report) => state.put({ report }),
    share: 0.05,
  });
  state.watch(
    () => [state.data.report, state.get("moved"), !request()],
    () => {
      const what = state.settings.window ? "a current range, or two groups," : "a group for each side";
      parts["drift-hint"].textContent = request() ? "" : `Choose ${what} to see whether they differ.`;
      parts.monitoring.hidden = !request();
      showReport(state, parts, by());
    },
  );
  showBeforeAndAfter(state, parts, by);
  showMonitors(state, parts, request);
}

/** One side as the service takes it in a body. */
function sideOf({ since, until, where }) {
  const terms = Map.groupBy(where, (term) => term.split(":")[0]);
  const values = [...terms].map(([tag, own]) => [tag, own.map((term) => term.slice(tag.length + 1))]);
  return {
    since: since || undefined,
    until: until || undefined,
    where: where.length ? Object.fromEntries(values) : undefined,
  };
}

/** The column that is shown before and after: the chosen one, or the most changed. @param {State} state */
function movedColumn(state) {
  const names = state.data.report?.columns.map(({ name }) => name) ?? [];
  return names.includes(state.get("moved")) ? state.get("moved") : names[0];
}

/** The stream's name for a column of the report, which numbers those that have none. @param {State} state */
const labelOf = (state, name) => (state.settings.columns ? name : name.replace(/\d+$/, "column $&"));

/** @param {State} state @param {Parts} parts */
function showReport(state, parts, by) {
  const { report } = state.data;
  parts["report-body"].hidden = !report;
  if (!report) return;
  const { drifted, score, change, onset, ended, notes } = report;
  const when = [onset && ` from ${moment(1000 * onset)}`, ended && ` until ${moment(1000 * ended)}`].filter(
    Boolean,
  );
  const finding = drifted
    ? `There is ${CHANGES[change]}${when.join("")}.`
    : "The reference varies as much by itself.";
  refill(
    parts.verdict,
    html("b", { class: drifted ? "alarm" : "calm" }, drifted ? "Drift. " : "No drift. "),
    html("span", {}, `${finding} The score is ${real(score, 3)}, and above 1 is drift. `),
    ...notes.map((note) => html("span", { class: "muted" }, `Note: ${note}.`)),
  );
  const scored = (value) =>
    html(value > 1 ? "b" : "span", value > 1 ? { class: "alarm" } : {}, real(value, 3));
  const columns = report.columns.slice(0, MOST_ROWS).map(({ name, score, change, other, shift, spread }) => [
    rowButton(name, labelOf(state, name), () => state.set({ moved: name }), {
      "aria-pressed": name === movedColumn(state),
      title: "Show it before and after",
    }),
    scored(score),
    score > 1 ? change + (other ? ` with ${labelOf(state, other)}` : "") : "",
    `${shift > 0 ? "+" : ""}${shift.toFixed(2)} sd`,
    spread === undefined ? "" : `× ${spread.toFixed(2)}`,
  ]);
  showTable(
    parts["drift-columns"],
    "The columns that moved",
    ["Column", "Score", "Change", "Shift", "Spread"],
    columns,
  );
  const groups = (report.groups ?? [])
    .filter((group, at) => group.drifted || at < 3)
    .map((group) => [
      tagLabel(group.value),
      scored(group.score),
      group.drifted ? group.change : "",
      group.columns.map((name) => labelOf(state, name)).join(", "),
    ]);
  showTable(parts["drift-groups"], "The groups that moved", [by, "Score", "Change", "Columns"], groups);
}

/** From each side's coreset. If some groups changed in that column, it shows those alone. @param {State} state */
function showBeforeAndAfter(state, parts, by) {
  const chart = chartOn(state, parts.moved, { type: "bar", data: { datasets: [] } });
  const kind = KINDS[state.settings.kind];
  let sides = null;

  function question() {
    const { report } = state.data;
    if (!report) return null;
    const blamed = (report.groups ?? []).filter((group) => group.columns.includes(movedColumn(state)));
    const terms = blamed.map((group) => `${by()}:${tagText(group.value)}`);
    const where = (prefix) => [...state.all(`${prefix}where`), ...terms];
    const { since, until } = report.reference;
    const after = {
      since: report.onset ?? report.current.since,
      until: report.ended ?? report.current.until,
    };
    return {
      terms,
      queries: [
        { since, until, where: where("reference_") },
        { ...after, where: where("current_") },
      ],
    };
  }

  function draw() {
    const name = movedColumn(state);
    if (!sides || !name) return;
    const label = labelOf(state, name);
    const column = state.columns.indexOf(label.replace(/^direction of /, ""));
    const along = ({ point, direction }) =>
      state.columns.includes(label)
        ? point[state.columns.indexOf(label)]
        : direction[column] / Math.hypot(...direction);
    const samples = sides.coresets.map((coreset, at) => {
      const marks = marksOf(kind, coreset);
      const look = [
        { name: "reference", tone: "accent" },
        { name: "current", tone: "series-0" },
      ][at];
      return { ...look, values: marks.map(along), weights: marks.map((mark) => mark.weight) };
    });
    showHistogram(chart, label + (sides.terms.length ? ` of ${sides.terms.join(", ")}` : ""), samples);
  }

  feed(state, parts["before-after"], {
    question,
    async load({ terms, queries }, signal) {
      const asked = queries.map((query) => ask(`${state.path}/coreset`, { query, signal }));
      return { terms, coresets: await Promise.all(asked) };
    },
    show(reply) {
      sides = reply;
      draw();
    },
    share: 0.05,
  });
  state.watch(() => [movedColumn(state), state.data.theme], draw);
}
