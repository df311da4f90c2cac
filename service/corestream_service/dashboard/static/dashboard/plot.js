/** The coreset on two axes, with a model over it. */

import { dot } from "./axes.js";
import { scale } from "./charts.js";
import { color, html, series } from "./dom.js";
import { real, whole } from "./format.js";
import { onZoom } from "./zoom.js";

const OUTLINE_STEPS = 96;
const MARGIN = 0.04;
const TICK_PIXELS = 9;
const REACH_PIXELS = 24;

export class Plot {
  #parts;
  #chart;
  #scene = null;
  #zoom = null;
  #pointer = null;
  #pointed = null;

  constructor(parts) {
    this.#parts = parts;
    this.#chart = new Chart(parts.plot, {
      type: "bubble",
      options: {
        events: [],
        layout: { autoPadding: false },
        plugins: { tooltip: false },
        onResize: () => this.#point(null),
      },
      plugins: [
        { id: "marks", beforeDatasetsDraw: () => this.#under(), afterDatasetsDraw: () => this.#over() },
      ],
    });
    parts.plot.onpointermove = parts.plot.onclick = (event) =>
      this.#point({ x: event.offsetX, y: event.offsetY });
    parts.plot.onpointerleave = () => this.#point(null);
    parts.reset.onclick = parts.plot.ondblclick = () => this.zoomTo(null);
    onZoom(this.#chart, parts.selection, (box) => this.zoomTo(box));
  }

  /** `shapes` are a model's centres, each with a `point` and perhaps a `spread(u, v)`, its outline's matrix. */
  show(marks, x, y, shapes, colored) {
    const heaviest = marks.reduce((most, mark) => Math.max(most, mark.weight), 0);
    const usual = marks.reduce((sum, mark) => sum + mark.weight / marks.length, 0);
    const placed = marks.map((mark) => ({
      mark,
      x: x.of(mark),
      y: y.of(mark),
      // Relative to the usual weight, unless that would make the heaviest dot cover the others.
      strength: mark.weight / Math.max(usual, heaviest / 25),
      tone: colored ? series(mark.position) : "accent",
      along: mark.direction && [x, y].map((axis) => (axis.vector ? dot(axis.vector, mark.direction) : 0)),
      guessed: (x.fills || y.fills) && mark.point.includes(null),
    }));
    const centers = shapes.map((shape, number) => ({
      x: x.vector ? x.of(shape) : null,
      y: y.vector ? y.of(shape) : null,
      tone: series(shape.color ?? number),
      shape,
      number,
    }));
    this.#scene = { x, y, placed, dots: placed.filter(isWhole), centers };
    this.#update();
  }

  zoomTo(box) {
    this.#zoom = box;
    this.#parts.reset.hidden = !box;
    if (this.#scene) this.#update();
  }

  destroy() {
    this.#chart.destroy();
  }

  #update() {
    const { x, y, placed, dots, centers } = this.#scene;
    const usualRadius = Math.min(
      5,
      Math.max(1.6, 0.2 * Math.sqrt((this.#chart.width * this.#chart.height) / dots.length)),
    );
    const radius = ({ along, strength }) => (along ? 1.3 : Math.max(0.9, usualRadius * Math.sqrt(strength)));
    const groups = Map.groupBy(dots, ({ tone, guessed }) => `${tone} ${guessed}`).values();
    const clouds = [...groups].map((group) => ({
      data: group.map((each) => ({ x: each.x, y: each.y, r: radius(each) })),
      backgroundColor: color(group[0].tone, group[0].guessed ? 0 : 0.5),
      borderColor: color(group[0].tone, 0.6),
      borderWidth: group[0].guessed ? 1 : 0,
      clip: 0,
    }));
    const outlines = centers
      .filter((center) => isWhole(center) && center.shape.spread)
      .map((center) => ({
        type: "line",
        data: outline(center, x.vector, y.vector),
        borderColor: color(center.tone),
        borderWidth: 2,
        pointRadius: 0,
        tension: 0.3,
        order: -1,
        clip: 0,
      }));
    const range = (key) =>
      this.#zoom?.[key] ?? extent([...placed, ...centers, ...outlines.flatMap(({ data }) => data)], key);
    const ticks = { callback: (value) => real(value, 12) };
    this.#chart.data.datasets = [...clouds, ...outlines];
    this.#chart.options.scales = {
      x: scale(x.label, ticks, range("x")),
      y: scale(y.label, ticks, range("y")),
    };
    this.#pointed = null;
    this.#chart.update();
    this.#point(this.#pointer);
    const model = centers.length ? `, with ${centers.length} centres` : "";
    this.#parts.plot.ariaLabel = `${placed.length} marks on ${x.label} and ${y.label}${model}`;
  }

  #pixel({ x, y }) {
    const { scales, chartArea } = this.#chart;
    return [
      x === null ? chartArea.left : scales.x.getPixelForValue(x),
      y === null ? chartArea.bottom : scales.y.getPixelForValue(y),
    ];
  }

  /** Runs `paint(context, tones)` inside the axes. */
  #painting(paint) {
    if (!this.#scene) return;
    const { ctx, chartArea } = this.#chart;
    const known = {};
    Chart.helpers.clipArea(ctx, chartArea);
    paint(ctx, (tone) => (known[tone] ??= color(tone)));
    Chart.helpers.unclipArea(ctx);
  }

  #under() {
    this.#painting((context, tones) => {
      const { placed } = this.#scene;
      const faint = Math.min(0.7, 3.2 / Math.sqrt(placed.length));
      for (const each of placed) {
        context.strokeStyle = tones(each.tone);
        context.globalAlpha = Math.min(
          0.9,
          (each.along ? faint : 0.5) * Math.max(0.3, Math.sqrt(each.strength)),
        );
        context.lineWidth = Math.max(0.6, Math.sqrt(each.strength));
        if (each.along) this.#line(context, each);
        else if (!isWhole(each)) this.#rule(context, each, TICK_PIXELS);
      }
    });
  }

  #over() {
    this.#painting((context, tones) => {
      Object.assign(context, {
        font: `600 11px ${Chart.defaults.font.family}`,
        textAlign: "center",
        textBaseline: "middle",
        lineWidth: 2,
      });
      for (const center of this.#scene.centers) {
        if (!isWhole(center)) {
          context.strokeStyle = tones(center.tone);
          this.#rule(context, center, this.#chart.width + this.#chart.height);
          continue;
        }
        Object.assign(context, { fillStyle: tones(center.tone), strokeStyle: tones("card") });
        circle(context, this.#pixel(center), 9);
        context.fill();
        context.stroke();
        context.fillStyle = tones("card");
        context.fillText(center.number + 1, ...this.#pixel(center));
      }
      Object.assign(context, { strokeStyle: tones("text"), lineWidth: 1.5 });
      for (const each of this.#scene.placed.filter(({ mark }) => mark.item === this.#pointed?.mark.item)) {
        circle(context, this.#pixel(each), 6);
        context.stroke();
        if (each.along) this.#line(context, each);
      }
    });
  }

  /** A line from edge to edge. One that is seen end on leaves only its dot. */
  #line(context, each) {
    const { scales, chartArea, width, height } = this.#chart;
    const [x, y] = this.#pixel(each);
    const dx = (each.along[0] * chartArea.width) / (scales.x.max - scales.x.min);
    const dy = (-each.along[1] * chartArea.height) / (scales.y.max - scales.y.min);
    const length = Math.hypot(dx, dy);
    if (!length) return;
    const [u, v] = [dx / length, dy / length];
    const nearest = (width / 2 - x) * u + (height / 2 - y) * v;
    segment(
      context,
      ...[-1, 1].map((side) => nearest + side * (width + height)).map((t) => [x + t * u, y + t * v]),
    );
  }

  /** What is known on one axis only is a stroke that starts on that axis. */
  #rule(context, each, length) {
    if (each.x === null && each.y === null) return;
    const [x, y] = this.#pixel(each);
    segment(context, [x, y], each.x === null ? [x + length, y] : [x, y - length]);
  }

  #point(pointer) {
    let [found, least] = [null, REACH_PIXELS];
    for (const each of (pointer && this.#scene?.placed) ?? []) {
      const [x, y] = this.#pixel(each);
      const distance = Math.hypot(x - pointer.x, y - pointer.y);
      if (distance < least) [found, least] = [each, distance];
    }
    this.#pointer = pointer;
    this.#parts.tooltip.hidden = !found;
    if (found === this.#pointed) return;
    this.#pointed = found;
    if (found) this.#describe(found);
    this.#chart.draw();
  }

  #describe(each) {
    const { tooltip, frame } = this.#parts;
    const { id, index, weight } = each.mark;
    const values = ["x", "y"].map((key) => [
      this.#scene[key].label.replace(/ \(\S+ of variance\)$/, ""),
      each[key] === null ? "missing" : real(each[key], 7),
    ]);
    const rows = [["id", id], ["index", whole(index)], ["weight", real(weight)], ...values].filter(
      ([, value]) => value != null,
    );
    tooltip.replaceChildren(
      ...rows.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
    );
    const [x, y] = this.#pixel(each);
    const beside = (at, size, room) => `${Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
    tooltip.style.left = beside(x, tooltip.offsetWidth, frame.clientWidth);
    tooltip.style.top = beside(y, tooltip.offsetHeight, frame.clientHeight);
  }
}

const isWhole = ({ x, y }) => x !== null && y !== null;

function extent(places, key) {
  let [min, max] = [Infinity, -Infinity];
  for (const { [key]: value } of places)
    if (value !== null) [min, max] = [Math.min(min, value), Math.max(max, value)];
  if (min > max) return { min: 0, max: 1 };
  const margin = MARGIN * (max - min || Math.abs(max) || 1);
  return { min: min - margin, max: max + margin };
}

/** The shadow of a centre's ellipsoid: a circle, under the Cholesky factor of the projected matrix. */
function outline({ x, y, shape: { spread } }, u, v) {
  const a = Math.sqrt(spread(u, u));
  const b = a && spread(u, v) / a;
  const c = Math.sqrt(Math.max(0, spread(v, v) - b * b));
  return Array.from({ length: OUTLINE_STEPS + 1 }, (_, step) => {
    const angle = (2 * Math.PI * step) / OUTLINE_STEPS;
    return { x: x + a * Math.cos(angle), y: y + b * Math.cos(angle) + c * Math.sin(angle) };
  });
}

function circle(context, [x, y], radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
}

function segment(context, from, to) {
  context.beginPath();
  context.moveTo(...from);
  context.lineTo(...to);
  context.stroke();
}
