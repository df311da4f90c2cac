/** The weight of one or more samples along one axis, as bars. */

import { color } from "../dom.js";
import { percent, real } from "../format.js";
import { scale } from "./charts.js";

const BINS = 40;

/**
 * @param {any} chart A bar chart.
 * @param {string} label The axis's.
 * @param {{name: string, tone: string, values: (number | null)[], weights: number[]}[]} samples
 */
export function showHistogram(chart, label, samples) {
  const known = samples.flatMap(({ values }) => values.filter((value) => value !== null));
  const low = known.reduce((least, value) => Math.min(least, value), Infinity);
  const high = known.reduce((most, value) => Math.max(most, value), -Infinity);
  // A round width, and edges at its multiples, so that the bars stay in place as items arrive.
  const rough = (high - low) / BINS || 1;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const width = Math.max(
    unit * ([1, 2, 5].find((step) => step * unit >= rough) ?? 10),
    Number(known.every(Number.isInteger)),
  );
  const first = Math.floor(low / width);
  const count = known.length ? Math.floor(high / width) - first + 1 : 0;

  chart.data.datasets = samples.map(({ name, tone, values, weights }) => {
    const total = weights.reduce((sum, weight) => sum + weight, 0);
    const data = Array.from({ length: count }, (_, bin) => ({ x: (first + bin + 0.5) * width, y: 0 }));
    values.forEach((value, at) => {
      if (value !== null) data[Math.floor(value / width) - first].y += weights[at] / total;
    });
    const backgroundColor = color(tone, samples.length > 1 ? 0.55 : 0.8);
    return { label: name, data, backgroundColor, grouped: false, barPercentage: 1, categoryPercentage: 0.96 };
  });
  const callbacks = {
    title: ([{ raw }]) => `${real(raw.x - width / 2, 12)} to ${real(raw.x + width / 2, 12)}`,
    label: ({ dataset, raw }) => `${dataset.label}: ${percent(raw.y)}`,
  };
  chart.options = {
    interaction: { mode: "index", intersect: false },
    plugins: {
      tooltip: { callbacks },
      legend: { display: samples.length > 1, labels: { color: color("muted") } },
    },
    scales: {
      x: scale(label, { callback: (value) => real(value, 15) }),
      y: scale("share of the weight", { callback: percent }),
    },
  };
  chart.update();
  chart.canvas.ariaLabel = `Histogram of ${label}: ${samples.map(({ name }) => name).join(" and ")}`;
}
