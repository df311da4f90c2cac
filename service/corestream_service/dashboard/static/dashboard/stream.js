/** The page of one stream: its panels, about one state. */

import { request } from "./api.js";
import { attempt, byId, html, partsOf, saveFile } from "./dom.js";
import { counted, duration, whole } from "./format.js";
import { KINDS } from "./kinds.js";
import { chooseRange, chooseWhere } from "./panels/choices.js";
import { CoresetPanel } from "./panels/coreset.js";
import { showCost } from "./panels/cost.js";
import { showDrift } from "./panels/drift.js";
import { Fitting } from "./panels/fitting.js";
import { Rate } from "./panels/rate.js";
import { showSavedModels } from "./panels/saved.js";
import { showClusters, showGroups, showOutliers } from "./panels/tables.js";
import { Timeline } from "./panels/timeline.js";
import { showTotals } from "./panels/totals.js";
import { State } from "./state.js";

const TABS = {
  clusters: "Clusters",
  groups: "Groups",
  outliers: "Outliers",
  drift: "Drift",
  columns: "Columns",
  storage: "Storage",
};

export class StreamView {
  /** @param {HTMLElement} container @param {any} info @param {URLSearchParams} options @param {string} revision */
  constructor(container, info, options, revision) {
    const { name, settings } = info;
    container.replaceChildren(byId("stream").content.cloneNode(true));
    const parts = partsOf(container);
    const state = new State(name, settings, options);
    state.put({ revision });
    this.state = state;
    this.rate = new Rate(parts);

    parts.name.textContent = name;
    parts.settings.textContent = described(settings);
    parts.download.onclick = () => attempt(parts.notice, () => download(state, parts.format.value));
    const seen = tagValues(state);
    chooseRange(state, parts.range, "", "Whole window");
    chooseWhere(state, parts.where, "", seen);
    showTabs(state, parts);
    showTotals(state, parts);
    const coreset = new CoresetPanel(state, parts);
    const fitting = new Fitting(state, parts);
    showCost(state, parts);
    showSavedModels(state, parts, (saved) => fitting.open(saved));
    showClusters(state, parts, coreset);
    showGroups(state, parts);
    showOutliers(state, parts);
    showDrift(state, parts, seen);
    if (settings.window) new Timeline(state, parts);
    parts.notice.textContent = unusable(state, parts);
  }
}

/** Each tag's values that any summary has had, to suggest in filters. @param {State} state */
function tagValues(state) {
  const seen = new Map();
  state.watch(
    () => [state.data.summary],
    () => {
      for (const [tag, counts] of Object.entries(state.data.summary?.tags ?? {}))
        seen.set(tag, [...new Set([...(seen.get(tag) ?? []), ...(counts ?? []).map(({ value }) => value)])]);
    },
  );
  return seen;
}

/** Radio buttons, which arrow keys already move among. @param {State} state */
function showTabs(state, parts) {
  const { tags, window } = state.settings;
  const lacking = [!tags && "groups", !tags && !window && "drift"];
  const offered = Object.keys(TABS).filter((tab) => !lacking.includes(tab));
  const current = () => (offered.includes(state.get("tab")) ? state.get("tab") : "clusters");
  const radios = offered.map((tab) =>
    html("input", { type: "radio", name: "tab", value: tab, change: () => state.set({ tab }) }),
  );
  parts.tabs.replaceChildren(...radios.map((radio) => html("label", {}, radio, TABS[radio.value])));
  state.watch(
    () => [current()],
    () => {
      for (const radio of radios) radio.checked = radio.value === current();
      for (const tab of Object.keys(TABS)) parts[tab].hidden = tab !== current();
    },
  );
}

/** Says which of a link's options this stream cannot follow. @param {State} state */
function unusable(state, parts) {
  const unknown = ["x", "y", "color", "size"].filter(
    (name) => state.get(name) && parts[name].value !== state.get(name),
  );
  const untimed = state.settings.window ? [] : ["since", "until"].filter((name) => state.get(name));
  const ignored = [...unknown, ...untimed].map((name) => `${name}=${state.get(name)}`);
  return ignored.length ? `This stream has nothing for the link's ${ignored.join(" and ")}.` : "";
}

/** @param {State} state @param {string} format */
async function download(state, format) {
  const { content } = await request(`${state.path}/coreset`, { query: { ...state.part(), format } });
  saveFile(content, `${state.name}.${format}`);
}

function described({ kind, colored, dim, method, size, epsilon, window }) {
  return [
    `${colored ? "coloured " : ""}${KINDS[kind].noun}s`,
    counted(dim, "column"),
    `method ${method}`,
    size ? `size ${whole(size)}` : `epsilon ${epsilon}`,
    ...(window ? [`${counted(window.keep_buckets, "bucket")} of ${duration(window.bucket_seconds)}`] : []),
  ].join(" · ");
}
