/** Items a second, from the counts that the page has seen. */

import { svg } from "../dom.js";
import { compact } from "../format.js";

const AVERAGE_MS = 10_000;
const HISTORY_MS = 120_000;

export class Rate {
  #parts;
  #samples = [];

  constructor(parts) {
    this.#parts = parts;
  }

  /** For a service that does not answer. */
  forget() {
    this.#samples = [];
    this.#parts.rate.textContent = "–";
    this.#parts.spark.replaceChildren();
  }

  /** @param {number} count */
  record(count) {
    const time = performance.now();
    const last = this.#samples.at(-1);
    // A count also falls, by expiry and deletion, which is not a negative rate of arrival.
    const arrived = last ? last.arrived + Math.max(0, count - last.count) : 0;
    const base = this.#samples.find((sample) => time - sample.time <= AVERAGE_MS) ?? last;
    const rate = base && (1000 * (arrived - base.arrived)) / (time - base.time);
    this.#samples = [
      ...this.#samples.filter((sample) => time - sample.time <= HISTORY_MS),
      { time, count, arrived, rate },
    ];
    if (!base) return;

    const rated = this.#samples.filter((sample) => sample.rate !== undefined);
    const [most, elapsed] = [Math.max(...rated.map((sample) => sample.rate)) || 1, time - rated[0].time || 1];
    const points = rated.map((sample) => [
      100 - (100 * (time - sample.time)) / elapsed,
      19 - (18 * sample.rate) / most,
    ]);
    this.#parts.rate.textContent = compact(rate);
    this.#parts.spark.replaceChildren(svg("polyline", { points: points.join(" ") }));
  }
}
