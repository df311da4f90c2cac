/** What the model makes of the chosen items, as tables: its clusters, its groups and its outliers. */

import { html, rowButton, series, showTable, swatch } from "../dom.js";
import { feed } from "../feed.js";
import { asSent, compact, mean, percent, real, tagLabel, tagText, whole } from "../format.js";
import { KINDS } from "../kinds.js";
import { choose } from "./choices.js";
import { aboutModel } from "./cost.js";

/** @typedef {import("../state.js").State} State */
/** @typedef {import("../dom.js").Parts} Parts */

const MOST_COLUMNS = 16;
const MOST_ROWS = 200;
const TAG_VALUES = 3;
const OUTLIERS = 50;
const NO_MODEL = "Fit or open a model";

const muted = (text) => html("span", { class: "muted" }, text);

/** The columns that a table has room for, and a remark if there are more. @param {State} state */
function shownColumns({ columns }) {
  const remark =
    columns.length > MOST_COLUMNS ? ` The first ${MOST_COLUMNS} of ${whole(columns.length)} columns.` : "";
  return { columns: columns.slice(0, MOST_COLUMNS), remark };
}

/** An item's values as they were sent: one text for each column. A set's elements stand side by side. */
function valuesOf(state, item) {
  const elements = KINDS[state.settings.kind].elements(item);
  return shownColumns(state).columns.map((_, at) =>
    elements.map(({ point }) => asSent(point[at])).join("; "),
  );
}

/** @param {State} state @param {Parts} parts @param {import("./coreset.js").CoresetPanel} coreset */
export function showClusters(state, parts, coreset) {
  const { columns, remark } = shownColumns(state);
  const tags = state.settings.tags ?? [];
  const isOpen = () => (state.get("tab") || "clusters") === "clusters";
  feed(state, parts.clusters, {
    ...aboutModel(
      state,
      "clusters",
      () => (isOpen() || coreset.needsClusters) && { ...state.part(), size: coreset.size },
    ),
    show: (clusters) => state.put({ clusters }),
    share: 0.2,
  });

  function row(cluster, number) {
    const { summary, clusters } = state.data;
    const key = String(number + 1);
    const toggle = () => state.set({ cluster: state.get("cluster") !== key && key });
    const attributes = {
      "aria-pressed": state.get("cluster") === key,
      "aria-label": `Highlight cluster ${key}`,
    };
    const weight = summary ? muted(` ≈ ${compact(cluster.share * summary.total_weight)}`) : "";
    const means = columns.map((_, at) =>
      cluster.mean
        ? [mean(cluster.mean[at], cluster.std[at]), muted(` ± ${real(cluster.std[at] ?? 0, 2)}`)]
        : "",
    );
    const commonest = tags.map((tag) =>
      Object.entries(cluster.tags[tag] ?? {})
        .sort((a, b) => b[1] - a[1])
        .slice(0, TAG_VALUES)
        .map(([value, share]) => `${tagLabel(value)} ${percent(share)}`)
        .join(", "),
    );
    const item = clusters.typical[number];
    const typical = item
      ? [muted(`${cluster.id ?? `#${cluster.index}`}: `), valuesOf(state, item).join(" | ")]
      : "";
    const button = rowButton(key, [swatch(series(number)), key], toggle, attributes);
    return [button, [percent(cluster.share), weight], ...means, ...commonest, typical];
  }

  state.watch(
    () => [state.data.clusters, state.get("cluster"), !state.data.summary],
    () => {
      const rows = state.data.clusters?.clusters.slice(0, MOST_ROWS).map(row) ?? [];
      showTable(
        parts["clusters-table"],
        "The clusters",
        ["Cluster", "Size", ...columns, ...tags, "Typical row"],
        rows,
      );
      const cut = state.data.clusters?.clusters.length > MOST_ROWS ? ` The first ${MOST_ROWS} clusters.` : "";
      parts["clusters-hint"].textContent = rows.length
        ? `Each column's mean ± standard deviation, in its own units. Choose a cluster to highlight its points.${remark}${cut}`
        : `${NO_MODEL} to see what its clusters hold.`;
    },
  );
}

/** @param {State} state @param {Parts} parts */
export function showGroups(state, parts) {
  const tags = state.settings.tags ?? [];
  if (!tags.length) return;
  const choices = tags.map((name) => [name, name]);
  const by = choose(state, parts.by, "by", choices);
  let evaluated = null;

  function draw() {
    const groups = evaluated?.groups ?? state.data.summary?.tags?.[by()] ?? [];
    const isRadius = state.data.model?.query.type === "kcenter";
    const weightOf = (group) => group.total_weight ?? group.weight;
    const total = groups.reduce((sum, group) => sum + weightOf(group), 0);
    const clusters = evaluated ? [...evaluated.shares.keys()].slice(0, MOST_COLUMNS) : [];
    const rows = groups
      .toSorted((a, b) => weightOf(b) - weightOf(a))
      .slice(0, MOST_ROWS)
      .map((group) => {
        const term = `${by()}:${tagText(group.value)}`;
        const unit = isRadius ? 1 : weightOf(group);
        const bounds = muted(` ${real(group.lower / unit, 4)} to ${real(group.upper / unit, 4)}`);
        const shares = clusters.map((number) => (group.shares ? percent(group.shares[number]) : ""));
        return [
          rowButton(term, tagLabel(group.value), () => state.set({ where: term }), {
            title: "Show only this group",
          }),
          whole(group.count),
          percent(weightOf(group) / total),
          ...(evaluated ? [[real(group.cost / unit, 4), bounds], ...shares] : []),
        ];
      });
    const costs = evaluated
      ? [isRadius ? "Radius" : "Mean cost", ...clusters.map((number) => `Cluster ${number + 1}`)]
      : [];
    showTable(parts["groups-table"], "The groups", [by(), "Items", "Share", ...costs], rows);
    const cut = groups.length > MOST_ROWS ? ` The largest ${MOST_ROWS} of ${whole(groups.length)}.` : "";
    const isUncounted = state.data.summary?.tags?.[by()] === null;
    const hint = evaluated
      ? "Each group under the one model: its cost with an interval, and how it falls into the clusters."
      : `${NO_MODEL} to compare the groups' costs and clusters.`;
    parts["groups-hint"].textContent = isUncounted
      ? "This tag has too many values to be counted."
      : hint + cut;
  }

  feed(state, parts.groups, {
    ...aboutModel(state, "evaluate", () => state.get("tab") === "groups" && { ...state.part(), by: by() }),
    show(reply) {
      evaluated = reply;
      draw();
    },
  });
  state.watch(
    () => [state.data.summary, state.get("tab"), by()],
    () => state.get("tab") === "groups" && !evaluated && draw(),
  );
}

/** @param {State} state @param {Parts} parts */
export function showOutliers(state, parts) {
  const { columns, remark } = shownColumns(state);
  const tags = state.settings.tags ?? [];
  feed(state, parts.outliers, {
    ...aboutModel(
      state,
      "outliers",
      () => state.get("tab") === "outliers" && { ...state.part(), top: OUTLIERS },
    ),
    show(outliers) {
      state.put({ outliers });
      const rows = (outliers?.[KINDS[state.settings.kind].key] ?? []).map((item, at) => [
        outliers.ids?.[at] ?? `#${outliers.indices[at]}`,
        real(-outliers.scores[at]),
        ...valuesOf(state, item),
        ...tags.map((tag) => tagLabel(outliers.tags[tag][at])),
      ]);
      showTable(parts["outliers-table"], "The outliers", ["Item", "Cost", ...columns, ...tags], rows);
      parts["outliers-hint"].textContent = outliers
        ? `The retained items that cost the model most, worst first. Crosses mark them on the plot.${remark}`
        : `${NO_MODEL} to list the items that it explains least.`;
    },
  });
}
