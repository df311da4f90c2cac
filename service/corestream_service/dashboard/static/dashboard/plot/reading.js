/** Reading one mark of the plot, by pointer, touch or arrow keys. */

import { html, refill } from "../dom.js";
import { asSent, real, tagLabel, whole } from "../format.js";
import { pixelOf } from "./paint.js";

const REACH_PIXELS = 24;
// An arrow key prefers a mark that lies straight ahead: a step to the side counts this many times.
const SIDEWAYS = 3;

export class Reading {
  #chart;
  #parts;
  #scene = null;
  /** The mark that is being read, as it is placed. */
  current = null;

  /** @param {import("../dom.js").Parts} parts */
  constructor(chart, parts) {
    this.#chart = chart;
    this.#parts = parts;
    const point = ({ offsetX, offsetY }) =>
      this.#read(this.#nearest(([x, y]) => Math.hypot(x - offsetX, y - offsetY), REACH_PIXELS));
    parts.plot.onpointermove = point;
    parts.plot.onclick = point;
    parts.plot.onpointerleave = ({ pointerType }) => pointerType === "mouse" && this.#read(null);
    parts.plot.onblur = () => this.#read(null);
  }

  /** The elements of the item that is being read. */
  get elements() {
    const { current } = this;
    return current ? this.#scene.readable.filter(({ mark }) => mark.index === current.mark.index) : [];
  }

  /** Stays on the same mark, if the new scene has it. Call it after the chart's update. */
  use(scene) {
    const { index, position } = this.current?.mark ?? {};
    this.#scene = scene;
    this.#read(scene.readable.find(({ mark }) => mark.index === index && mark.position === position) ?? null);
  }

  /** Moves to the next mark in a direction on the screen. The first is the one nearest to the middle. */
  step(dx, dy) {
    const { left, top, width, height } = this.#chart.chartArea;
    const [fromX, fromY] = this.current
      ? pixelOf(this.#chart, this.current)
      : [left + width / 2, top + height / 2];
    const distance = ([x, y]) => {
      const ahead = (x - fromX) * dx + (y - fromY) * dy;
      const aside = Math.abs((x - fromX) * dy - (y - fromY) * dx);
      if (!this.current) return Math.hypot(ahead, aside);
      return ahead > 0 ? ahead + SIDEWAYS * aside : Infinity;
    };
    this.#read(this.#nearest(distance, Infinity) ?? this.current);
  }

  #nearest(distanceOf, reach) {
    let found = null;
    let least = reach;
    for (const each of this.#scene?.readable ?? []) {
      const [x, y] = pixelOf(this.#chart, each);
      const distance = this.#chart.isPointInArea({ x, y }) ? distanceOf([x, y]) : Infinity;
      if (distance < least) {
        found = each;
        least = distance;
      }
    }
    return found;
  }

  #read(found) {
    if (found === this.current) return;
    this.current = found;
    this.#parts.tooltip.hidden = !found;
    if (found) this.#describe(found);
    this.#chart.draw();
  }

  #describe(each) {
    const { tooltip, frame } = this.#parts;
    const { id, index, weight, tags } = each.mark;
    const values = ["x", "y"].map((key) => {
      const { label, fills } = this.#scene[key];
      return [label.replace(/ \(\S+ of variance\)$/, ""), fills ? real(each[key], 7) : asSent(each[key])];
    });
    const rows = [
      ["id", id],
      ["index", whole(index)],
      ["weight", real(weight)],
      ...values,
      ...tags.map(([name, value]) => [name, tagLabel(value)]),
    ].filter(([, value]) => value !== null && value !== undefined);
    refill(tooltip, ...rows.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
    const [x, y] = pixelOf(this.#chart, each);
    const beside = (at, size, room) => `${Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
    tooltip.style.left = beside(x, tooltip.offsetWidth, frame.clientWidth);
    tooltip.style.top = beside(y, tooltip.offsetHeight, frame.clientHeight);
  }
}
