/** Marks on two axes, with a model and its outliers over them. The option `zoom` is the box on show. */

import { color } from "../dom.js";
import { real } from "../format.js";
import { scale } from "./charts.js";
import { paintMarkers, paintStrokes } from "./paint.js";
import { Reading } from "./reading.js";
import { extent, isWhole } from "./scene.js";
import { onZoom } from "./zoom.js";

// A light item is a rare one, so its dot has at least this radius, and a strong colour.
const LEAST_RADIUS = 2.2;
const LIGHT = 0.15;
// Lines lead away from the points that they were sent with, so their plot shows more of the plane.
const LINE_MARGIN = 0.5;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Scatter {
  #state;
  #parts;
  #chart;
  #reading;
  #scene = null;
  /** The last automatic ranges, by the axis's key. */
  #ranges = new Map();

  /** @param {import("../state.js").State} state @param {import("../dom.js").Parts} parts */
  constructor(state, parts) {
    this.#state = state;
    this.#parts = parts;
    const marks = {
      id: "marks",
      beforeDatasetsDraw: (chart) => this.#scene && paintStrokes(chart, this.#scene.placed),
      afterDatasetsDraw: (chart) =>
        this.#scene && paintMarkers(chart, this.#scene.centers, this.#reading.elements),
    };
    this.#chart = new Chart(parts.plot, {
      type: "scatter",
      data: { datasets: [] },
      options: {
        events: [],
        parsing: false,
        layout: { autoPadding: false },
        plugins: { tooltip: { enabled: false } },
      },
      plugins: [marks],
    });
    this.#reading = new Reading(this.#chart, parts);
    this.stopListening = onZoom(this.#chart, parts.selection, (box) => this.#zoomTo(box));
    parts.reset.onclick = () => this.#reset();
    parts.plot.ondblclick = () => this.#zoomTo(null);
    parts["zoom-in"].onclick = () => this.#scale(0.5);
    parts["zoom-out"].onclick = () => this.#scale(2);
    parts.plot.onkeydown = (event) => this.#press(event);
  }

  /** `x` and `y` are axes. `placed`, `centers` and `outliers` are on them; see scene.js. */
  show(x, y, placed, centers, outliers) {
    const readable = [...outliers, ...placed];
    this.#scene = { x, y, placed, centers, readable };
    const outlines = centers.filter((center) => center.outline);
    const everything = [...readable, ...centers, ...outlines.flatMap((center) => center.outline)];
    const zoom = this.#zoom;
    const range = (key, axis) => {
      const margin = placed[0]?.along ? LINE_MARGIN : undefined;
      const values = everything.map((place) => place[key]);
      this.#ranges.set(axis.key, extent(values, this.#ranges.get(axis.key), margin));
      return zoom?.[key] ?? this.#ranges.get(axis.key);
    };
    const ticks = { callback: (value) => real(value, 15) };
    this.#chart.data.datasets = [
      ...this.#clouds(placed.filter(isWhole)),
      ...outlines.map(({ outline, tone }) => ({
        type: "line",
        data: outline,
        borderColor: color(tone),
        borderWidth: 2,
        pointRadius: 0,
        order: -1,
        clip: 0,
      })),
      {
        label: "outliers",
        data: outliers.filter(isWhole).map((each) => ({ x: each.x, y: each.y })),
        pointStyle: "crossRot",
        pointRadius: 7,
        borderColor: color("bad"),
        borderWidth: 2,
        order: -2,
        clip: 0,
      },
    ];
    this.#chart.options.scales = {
      x: scale(x.label, ticks, range("x", x)),
      y: scale(y.label, ticks, range("y", y)),
    };
    this.#chart.update();
    this.#reading.use(this.#scene);
    this.#parts.reset.hidden = !zoom;
    const model = centers.length ? `, with ${centers.length} centres` : "";
    this.#parts.plot.ariaLabel = `${placed.length} marks on ${x.label} and ${y.label}${model}`;
  }

  destroy() {
    const { plot } = this.#parts;
    Object.assign(plot, {
      onkeydown: null,
      ondblclick: null,
      onpointermove: null,
      onclick: null,
      onblur: null,
    });
    plot.onpointerleave = null;
    this.#parts.tooltip.hidden = true;
    this.stopListening();
    this.#chart.destroy();
  }

  /** One dataset for each look. Dots that share their options are drawn many times faster than separate ones. */
  #clouds(dots) {
    const area = (this.#chart.width * this.#chart.height) / dots.length;
    const usual = Math.min(5, Math.max(2.6, 0.2 * Math.sqrt(area)));
    const opacity = Math.min(0.55, Math.max(0.3, area / 200));
    const radius = ({ along, strength }) =>
      along ? 1.5 : Math.round(5 * Math.max(LEAST_RADIUS, usual * Math.sqrt(strength))) / 5;
    const strength = (each) => (each.faded ? 0.07 : each.strength < LIGHT ? 0.95 : opacity);
    const looks = Map.groupBy(
      dots,
      (each) => `${each.tone} ${each.guessed} ${radius(each)} ${strength(each)}`,
    );
    return [...looks.values()].map((group) => {
      const [first] = group;
      const tone = color(first.tone, strength(first));
      return {
        label: first.faded ? "faded" : "dots",
        data: group.map(({ x, y }) => ({ x, y })),
        pointRadius: radius(first),
        backgroundColor: first.guessed ? "transparent" : tone,
        borderColor: tone,
        borderWidth: first.guessed ? 1 : 0,
        order: Number(first.faded),
        clip: 0,
      };
    });
  }

  /** @returns {import("./scene.js").Box | null} */
  get #zoom() {
    const [left, right, bottom, top] = this.#state.get("zoom").split("_").map(Number);
    const isBox = left < right && bottom < top && Number.isFinite(right - left + top - bottom);
    return isBox ? { x: { min: left, max: right }, y: { min: bottom, max: top } } : null;
  }

  /** @param {import("./scene.js").Box | null} box */
  #zoomTo(box) {
    this.#state.set({ zoom: box && [box.x.min, box.x.max, box.y.min, box.y.max].join("_") });
  }

  #reset() {
    this.#zoomTo(null);
    this.#parts.plot.focus();
  }

  /** About the mark that is being read, or else the middle. */
  #scale(factor, [dx, dy] = [0, 0]) {
    const range = (key, shift) => {
      const { min, max } = this.#chart.scales[key];
      const middle = (factor === 1 ? null : this.#reading.current?.[key]) ?? (min + max) / 2;
      const moved = middle + (shift * (max - min)) / 4;
      return { min: moved - (factor * (max - min)) / 2, max: moved + (factor * (max - min)) / 2 };
    };
    this.#zoomTo({ x: range("x", dx), y: range("y", -dy) });
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const arrow = ARROWS[event.key];
    if (arrow && event.shiftKey) this.#scale(1, arrow);
    else if (arrow) this.#reading.step(arrow[0], arrow[1]);
    else if (["+", "="].includes(event.key)) this.#scale(0.5);
    else if (event.key === "-") this.#scale(2);
    else if (event.key === "0") this.#zoomTo(null);
    else return;
    event.preventDefault();
  }
}
