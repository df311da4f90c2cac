/** Each bucket of the window: its number of items, or the model's cost in it. A drag chooses a range. */

import { ask } from "../api.js";
import { color } from "../dom.js";
import { feed } from "../feed.js";
import { counted, moment, real } from "../format.js";
import { chartOn, scale } from "../plot/charts.js";
import { onZoom } from "../plot/zoom.js";
import { aboutModel } from "./cost.js";

const TICKS = 6;
const TICK_SECONDS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400,
];
const MOST_DOTS = 120;

const MEASURES = {
  none: {
    name: "Items",
    hint: "Fit a model to see how well it explains each.",
    of: (bucket) => bucket.count,
  },
  gmm: {
    name: "Mean log-likelihood",
    hint: "A drop suggests that the data has moved.",
    of: (bucket) => bucket.mean_log_likelihood,
  },
  sum: {
    name: "Mean cost",
    hint: "A rise suggests that the data has moved.",
    of: (bucket) => bucket.cost / bucket.total_weight,
  },
};

export class Timeline {
  #state;
  #parts;
  #chart;
  #trend = null;

  /** @param {import("../state.js").State} state @param {import("../dom.js").Parts} parts */
  constructor(state, parts) {
    this.#state = state;
    this.#parts = parts;
    parts.timeline.hidden = false;
    const shade = { id: "shade", afterDatasetsDraw: () => this.#shade() };
    this.#chart = chartOn(state, parts.trend, { type: "line", data: { datasets: [] }, plugins: [shade] });
    const bucket = state.settings.window.bucket_seconds;
    const edge = (time, round) => round(time / 1000 / bucket) * bucket;
    const chosen = ({ x }) => state.set({ since: edge(x.min, Math.floor), until: edge(x.max, Math.ceil) });
    onZoom(this.#chart, parts["trend-selection"], chosen, { tall: true });
    parts["time-zoom"].onclick = () =>
      this.#zoom(this.#range?.map((time) => time / 1000) ?? [], "time-reset");
    parts["time-reset"].onclick = () => this.#zoom([], "time-zoom");

    const query = () => ({ ...state.part("time_"), where: state.all("where") });
    const ofModel = aboutModel(state, "trend", () => state.data.model?.query.type !== "kcenter" && query());
    // A trend of any one centre gives the counts.
    const origin = {
      type: "kmeans",
      centers: [state.columns.map(() => 0)],
      colors: state.settings.colored ? [0] : undefined,
    };
    feed(state, parts.timeline, {
      question: () => ofModel.question() ?? { query: query(), model: 0 },
      load: async (asked, signal) => {
        const counts = () => ask(`${state.path}/trend`, { query: asked.query, body: origin, signal });
        const measure = asked.model ? (state.data.model?.query.type === "gmm" ? "gmm" : "sum") : "none";
        return {
          ...(await (asked.model ? ofModel.load(asked, signal) : counts())),
          measure: MEASURES[measure],
        };
      },
      show: (trend) => {
        this.#trend = trend;
        this.#draw();
      },
      share: 0.05,
    });
    state.watch(
      () => [state.data.theme, String(this.#range), state.data.report?.onset, state.get("time_since")],
      () => this.#draw(),
    );
  }

  /** The edges of the chosen range in milliseconds, or null if it is the whole window. */
  get #range() {
    const { since, until } = this.#state.part();
    const { summary } = this.#state.data;
    return summary && (since || until) ? [summary.since, summary.until].map(Date.parse) : null;
  }

  #zoom(range, nextButton) {
    const [since, until] = range;
    this.#state.set({ time_since: since, time_until: until });
    requestAnimationFrame(() => this.#parts[nextButton].focus());
  }

  #draw() {
    const parts = this.#parts;
    const buckets = this.#trend?.buckets ?? [];
    parts["time-zoom"].hidden = !this.#range;
    parts["time-reset"].hidden = !this.#state.get("time_since");
    parts["trend-frame"].hidden = !buckets.length;
    if (!buckets.length) {
      parts["trend-caption"].textContent = this.#trend ? "There are no items." : "";
      return;
    }
    const { name, hint, of } = this.#trend.measure;
    const data = buckets.flatMap((bucket, number) => {
      const x = (Date.parse(bucket.since) + Date.parse(bucket.until)) / 2;
      const afterGap = number > 0 && buckets[number - 1].until !== bucket.since;
      return [...(afterGap ? [{ x, y: null }] : []), { x, y: of(bucket), bucket }];
    });
    const [min, max] = [buckets[0].since, buckets.at(-1).until].map(Date.parse);
    const isAlone = ({ dataIndex: at }) => !data[at - 1]?.bucket && !data[at + 1]?.bucket;
    const pointRadius = (point) => (data.length <= MOST_DOTS || isAlone(point) ? 2.5 : 0);
    const tone = color("accent");
    this.#chart.data.datasets = [
      { data, borderColor: tone, backgroundColor: tone, borderWidth: 2, pointRadius },
    ];
    const callbacks = {
      title: ([{ raw }]) => `${moment(raw.bucket.since)} to ${moment(raw.bucket.until)}`,
      label: ({ raw }) => `${name} ${real(raw.y)}`,
    };
    const afterBuildTicks = (axis) => Object.assign(axis, { ticks: timeTicks(min, max) });
    this.#chart.options = {
      interaction: { mode: "nearest", axis: "x", intersect: false },
      plugins: { tooltip: { displayColors: false, callbacks } },
      scales: {
        x: scale("", { callback: moment }, { min, max, afterBuildTicks }),
        y: scale("", { callback: (value) => real(value, 12), maxTicksLimit: 6 }, { grace: "8%" }),
      },
    };
    this.#chart.update();
    parts["trend-caption"].textContent = `${name} in each bucket. ${hint} Drag to choose a range.`;
    parts.trend.ariaLabel = `${name} in ${counted(buckets.length, "bucket")}`;
  }

  /** The chosen range, and the onset of a drift. */
  #shade() {
    if (!this.#trend?.buckets.length) return;
    const { ctx, scales, chartArea } = this.#chart;
    const { left, right, top, height } = chartArea;
    const pixel = (time) => Math.min(Math.max(scales.x.getPixelForValue(time), left), right);
    const [from, to] = this.#range?.map(pixel) ?? [0, 0];
    ctx.fillStyle = color("accent", 0.12);
    ctx.fillRect(from, top, to - from, height);
    const onset = this.#state.data.report?.onset;
    ctx.fillStyle = color("bad");
    if (onset) ctx.fillRect(pixel(1000 * onset) - 1, top, 2, height);
  }
}

/** Round times on the local clock. */
function timeTicks(min, max) {
  const least = (max - min) / 1000 / TICKS;
  const step = 1000 * (TICK_SECONDS.find((seconds) => seconds >= least) ?? 86400 * Math.ceil(least / 86400));
  const zone = 60_000 * new Date(min).getTimezoneOffset();
  const first = Math.ceil((min - zone) / step) * step + zone;
  return Array.from({ length: Math.floor((max - first) / step) + 1 }, (_, number) => ({
    value: first + number * step,
  }));
}
