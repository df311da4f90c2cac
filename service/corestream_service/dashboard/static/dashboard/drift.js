/** One model's cost in each bucket of a stream's window. A lasting step shows that the data has moved. */

import { ask } from "./api.js";
import { scale } from "./charts.js";
import { color } from "./dom.js";
import { counted, moment, real } from "./format.js";
import { onZoom } from "./zoom.js";

const TICKS = 6;
const TICK_SECONDS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400,
];
const MOST_DOTS = 120;

const MEASURES = {
  gmm: ["Mean log-likelihood", "A drop", (bucket) => bucket.mean_log_likelihood],
  kmeans: ["Mean cost", "A rise", (bucket) => bucket.cost / bucket.total_weight],
};

export class Drift {
  #parts;
  #path;
  #chart = null;
  #trend = null;
  #covered = null;

  /** A drag calls `choose(from, to)` with the edges of buckets, in milliseconds. */
  constructor(parts, path, { window }, choose) {
    [this.#parts, this.#path] = [parts, path];
    parts["drift-panel"].hidden = !window;
    this.show(null);
    if (!window) return;
    const plugins = [{ id: "shade", afterDatasetsDraw: () => this.#paintRange() }];
    this.#chart = new Chart(parts.drift, { type: "line", plugins });
    const bucket = 1000 * window.bucket_seconds;
    const chosen = ({ x }) => choose(Math.floor(x.min / bucket) * bucket, Math.ceil(x.max / bucket) * bucket);
    onZoom(this.#chart, parts["drift-selection"], chosen, { tall: true });
  }

  async refresh(model, signal) {
    if (!this.#chart || !MEASURES[model.type]) return;
    this.show({ ...(await ask(`${this.#path}/trend`, { body: model, signal })), type: model.type });
  }

  /** Marks the range that the rest of the page shows. */
  shade({ since, until }, isWhole) {
    this.#covered = isWhole ? null : [since, until].map(Date.parse);
    this.#chart.draw();
  }

  show(trend = this.#trend) {
    const parts = this.#parts;
    this.#trend = trend;
    parts["drift-frame"].hidden = !trend?.buckets.length;
    parts["drift-caption"].textContent = trend
      ? "The window has no items."
      : "Fit a mixture, k-means or k-median to see how well it explains each bucket of time.";
    if (parts["drift-frame"].hidden) return;

    const [name, change, measure] = MEASURES[trend.type];
    const data = trend.buckets.flatMap((bucket, number) => {
      const x = (Date.parse(bucket.since) + Date.parse(bucket.until)) / 2;
      const afterGap = number > 0 && trend.buckets[number - 1].until !== bucket.since;
      return [...(afterGap ? [{ x, y: null }] : []), { x, y: measure(bucket), bucket }];
    });
    const [min, max] = [trend.buckets[0].since, trend.buckets.at(-1).until].map(Date.parse);
    const alone = ({ dataIndex: at }) => data[at - 1]?.y == null && data[at + 1]?.y == null;
    const pointRadius = (point) => (data.length <= MOST_DOTS || alone(point) ? 2.5 : 0);
    const tone = color("accent");
    this.#chart.data.datasets = [
      { data, borderColor: tone, backgroundColor: tone, borderWidth: 2, pointRadius },
    ];
    const callbacks = {
      title: ([{ raw }]) => `${moment(raw.bucket.since)} to ${moment(raw.bucket.until)}`,
      label: ({ raw }) => `${name} ${real(raw.y)}, ${counted(raw.bucket.count, "item")}`,
    };
    this.#chart.options = {
      interaction: { mode: "nearest", axis: "x", intersect: false },
      plugins: { tooltip: { displayColors: false, callbacks } },
      scales: {
        x: scale(
          "",
          { callback: moment },
          { min, max, afterBuildTicks: (axis) => (axis.ticks = timeTicks(min, max)) },
        ),
        y: scale("", { callback: (value) => real(value, 12), maxTicksLimit: 6 }, { grace: "8%" }),
      },
    };
    this.#chart.update();
    parts["drift-caption"].textContent =
      `${name} in each bucket. ${change} suggests that the data has moved. Drag to choose a range.`;
    parts.drift.ariaLabel = `${name} in ${counted(trend.buckets.length, "bucket")}`;
  }

  destroy() {
    this.#chart?.destroy();
  }

  #paintRange() {
    if (!this.#covered || !this.#trend?.buckets.length) return;
    const { ctx, scales, chartArea } = this.#chart;
    const { left, right, top, height } = chartArea;
    const pixel = (time) => Math.min(Math.max(scales.x.getPixelForValue(time), left), right);
    const [from, to] = this.#covered.map(pixel);
    ctx.fillStyle = color("accent", 0.12);
    ctx.fillRect(from, top, to - from, height);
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
