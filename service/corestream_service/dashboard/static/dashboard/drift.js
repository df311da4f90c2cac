/** One model's cost in each bucket of a stream's window. A lasting step shows that the data has moved. */

import { ask } from "./api.js";
import { scale } from "./charts.js";
import { color } from "./dom.js";
import { counted, moment, real } from "./format.js";

const TICKS = 6;
const TICK_SECONDS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400,
];
const MOST_DOTS = 120;

const MEASURES = {
  gmm: ["Mean log-likelihood", "A drop", (bucket) => bucket.mean_log_likelihood],
  kmeans: ["Mean cost", "A rise", (bucket) => bucket.cost / bucket.total_weight],
  kcenter: ["Radius", "A rise", (bucket) => bucket.cost],
};

export class Drift {
  #parts;
  #path;
  #chart = null;
  #trend = null;

  constructor(parts, path, settings) {
    [this.#parts, this.#path] = [parts, path];
    parts["drift-panel"].hidden = !settings.window;
    if (settings.window) this.#chart = new Chart(parts.drift, { type: "line" });
    this.show(null);
  }

  async refresh(model, query, signal) {
    if (this.#chart)
      this.show({ ...(await ask(`${this.#path}/trend`, { query, body: model, signal })), type: model.type });
  }

  show(trend = this.#trend) {
    const parts = this.#parts;
    this.#trend = trend;
    parts["drift-frame"].hidden = !trend?.buckets.length;
    parts["drift-caption"].textContent = trend
      ? "No bucket in this range has items."
      : "Fit a model to see how well it explains each bucket of time.";
    if (parts["drift-frame"].hidden) return;

    const [name, change, measure] = MEASURES[trend.type];
    const data = trend.buckets.flatMap((bucket, number) => {
      const x = Date.parse(bucket.since);
      const afterGap = number > 0 && trend.buckets[number - 1].until !== bucket.since;
      return [...(afterGap ? [{ x, y: null }] : []), { x, y: measure(bucket), count: bucket.count }];
    });
    const [min, max] = [data[0].x, Date.parse(trend.buckets.at(-1).until)];
    const alone = ({ dataIndex: at }) => data[at - 1]?.y == null && data[at + 1]?.y == null;
    const pointRadius = (point) => (data.length <= MOST_DOTS || alone(point) ? 2.5 : 0);
    const tone = color("accent");
    this.#chart.data.datasets = [
      { data, borderColor: tone, backgroundColor: tone, borderWidth: 2, pointRadius },
    ];
    const callbacks = {
      title: ([{ raw }]) => moment(raw.x),
      label: ({ raw }) => `${name} ${real(raw.y)}, ${counted(raw.count, "item")}`,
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
      `${name} of the model in each bucket. ${change} means that the data has moved.`;
    parts.drift.ariaLabel = `${name} in ${counted(trend.buckets.length, "bucket")}`;
  }

  destroy() {
    this.#chart?.destroy();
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
