/** The summary of the chosen items: the tiles, the columns' statistics and the tree. */

import { ask } from "../api.js";
import { showTable } from "../dom.js";
import { feed } from "../feed.js";
import { asSent, bytes, compact, counted, mean, moment, percent, real, whole } from "../format.js";
import { drawTree } from "./tree.js";

const MOST_COLUMNS = 200;

/** @param {import("../state.js").State} state @param {import("../dom.js").Parts} parts */
export function showTotals(state, parts) {
  feed(state, parts.totals, {
    question: () => state.part(),
    load: (query, signal) => ask(`${state.path}/summary`, { query, signal }),
    show: (summary) => state.put({ summary }),
    share: 0.2,
  });
  state.watch(
    () => [state.data.summary],
    () => showTiles(state.data.summary, parts),
  );
  state.watch(
    () => [state.data.summary, state.get("tab")],
    () => {
      const { summary } = state.data;
      if (state.get("tab") === "columns") showColumns(summary, state.columns, parts);
      if (state.get("tab") === "storage") drawTree(parts.tree, parts["tree-caption"], summary?.nodes ?? []);
    },
  );
}

function showTiles(summary, parts) {
  if (!summary) {
    for (const name of ["count", "stored"]) parts[name].textContent = "–";
    for (const name of ["weight", "retained"]) parts[name].textContent = "";
    return;
  }
  const { count, total_weight: weight, nodes } = summary;
  const sum = (field) => nodes.reduce((total, node) => total + node[field], 0);
  const overall = weight === count ? `version ${whole(summary.version)}` : `total weight ${real(weight)}`;
  parts.count.textContent = (summary.estimates?.includes("count") ? "about " : "") + whole(count);
  parts.weight.textContent = summary.since ? `${moment(summary.since)} to ${moment(summary.until)}` : overall;
  parts.stored.textContent = bytes(sum("bytes"));
  parts.retained.textContent = `${counted(sum("items"), "item", compact)} in ${counted(nodes.length, "node")}`;
}

function showColumns(summary, columns, parts) {
  const rows = (summary?.mean ? columns.slice(0, MOST_COLUMNS) : []).map((name, at) => {
    const deviation = Math.sqrt(summary.variance[at] ?? 0);
    const known = summary.known ? [percent(summary.known[at])] : [];
    const range = [summary.min[at], summary.max[at]].map(asSent);
    return [name, mean(summary.mean[at], deviation / 100), real(deviation), ...range, ...known];
  });
  const headings = [
    "Column",
    "Mean",
    "Standard deviation",
    "Least",
    "Largest",
    ...(summary?.known ? ["Known"] : []),
  ];
  showTable(parts["columns-table"], "The columns' statistics", headings, rows);
  const basis = summary?.estimated ? "Estimates, from the retained items." : "Exact, over all the items.";
  const more =
    columns.length > MOST_COLUMNS ? ` The first ${MOST_COLUMNS} of ${whole(columns.length)} columns.` : "";
  parts["columns-hint"].textContent = rows.length ? basis + more : "There are no items.";
}
