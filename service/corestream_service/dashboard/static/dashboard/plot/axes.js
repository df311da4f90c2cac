/**
 * What a plot can have along an axis. Each axis has a `label`, and `of(mark)`, which is null for a missing
 * value. One that is a direction in space has that as its `vector`, so models and lines can be projected too.
 */

import { percent } from "../format.js";

/** The choice for y that shows the weight along x. */
export const HISTOGRAM = "histogram";

const PRINCIPAL = 2;
const MOST_STEPS = 60;
const SETTLED = 1e-9;

export function dot(a, b) {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}

function addTo(target, factor, vector) {
  for (let i = 0; i < target.length; i++) target[i] += factor * vector[i];
}

export class Axes {
  #labels;
  #marks = [];
  #found = {};
  #state;
  /** The last directions, from which the next search starts. */
  #starts = {};

  /** @param {import("../state.js").State} state */
  constructor(state) {
    const { columns, dim } = state.settings;
    this.#state = state;
    this.#labels = state.columns;
    const principal = [
      ["pc1", "Principal axis 1"],
      ["pc2", "Principal axis 2"],
      ["spc1", "Scaled principal 1"],
      ["spc2", "Scaled principal 2"],
    ];
    this.choices = [...this.#labels.entries(), ...(dim > 1 ? principal : []), ["arrival", "Arrival order"]];
    // The elements of a list column, as of an embedding, mean little one by one.
    const isNamed = columns && !columns[0].endsWith("[0]");
    const map = [/^(lon|lng|long|longitude)$/i, /^(lat|latitude)$/i].map((name) =>
      this.#labels.findIndex((label) => name.test(label)),
    );
    if (!map.includes(-1)) this.defaults = map;
    else this.defaults = dim === 1 ? [0, HISTOGRAM] : isNamed || dim <= 3 ? [0, 1] : ["pc1", "pc2"];
  }

  use(marks) {
    this.#marks = marks;
    this.#found = {};
  }

  get(key) {
    if (key === "arrival") return { label: "arrival order", of: (mark) => mark.index };
    const [, family, number] = key.match(/^(s?pc)?(\d+)$/);
    if (family) {
      this.#found[family] ??= this.#principal(family);
      return this.#found[family][number - 1];
    }
    const vector = this.#labels.map((_, column) => Number(column === Number(number)));
    return { label: this.#labels[number], vector, of: (mark) => mark.point[number] };
  }

  /**
   * An axis points where its largest element does, unless the address has it under `flip`. It is put there
   * when that keeps the picture from turning over, so a reload shows the same.
   */
  #signed(key, direction, last) {
    const largest = direction.reduce((most, value) => (Math.abs(value) > Math.abs(most) ? value : most));
    const flips = this.#state.all("flip");
    const isFlipped = last ? dot(direction, last) * largest < 0 : flips.includes(key);
    if (isFlipped !== flips.includes(key))
      this.#state.set({ flip: isFlipped ? [...flips, key] : flips.filter((each) => each !== key) });
    return direction.map((value) => (largest < 0 === isFlipped ? value : -value));
  }

  /** By power iteration on the weighted marks, with each missing value at its column's mean. */
  #principal(family) {
    const weights = this.#marks.map((mark) => mark.weight);
    const moments = this.#labels.map((_, column) => momentsOf(this.#marks, column));
    const scales = moments.map(({ deviation }) => (family === "pc" ? 1 : deviation && 1 / deviation));
    const centered = (point) =>
      Float64Array.from(moments, ({ mean }, column) => (point[column] ?? mean) - mean);
    const scaled = (vector) => vector.map((value, column) => value * scales[column]);
    const rows = this.#marks.map((mark) => scaled(centered(mark.point)));
    const total = rows.reduce((sum, row, i) => sum + weights[i] * dot(row, row), 0);
    const shares = weights.map((weight) => (total ? weight / total : 0));

    const directions = [];
    for (let number = 0; number < PRINCIPAL; number++) {
      const arbitrary = Float64Array.from(scales, (_, column) => Math.cos((column + 1) * (number + 1)));
      const start = arbitrary.map(
        (value, column) => 1e-3 * value + (this.#starts[family]?.[number][column] ?? 0),
      );
      const direction = leading(rows, shares, start, directions);
      directions.push(this.#signed(`${family}${number + 1}`, direction, this.#starts[family]?.[number]));
    }
    this.#starts[family] = directions;
    return directions.map((direction, number) => {
      const share = rows.reduce((sum, row, i) => sum + shares[i] * dot(row, direction) ** 2, 0);
      const vector = scaled(direction);
      const name = `${family === "pc" ? "" : "scaled "}principal axis ${number + 1}`;
      const of = (mark) => dot(centered(mark.point), vector);
      return { label: `${name} (${percent(share)} of variance)`, vector, of, fills: true };
    });
  }
}

function momentsOf(marks, column) {
  const known = marks.filter((mark) => mark.point[column] !== null);
  const weight = known.reduce((sum, mark) => sum + mark.weight, 0);
  const average = (f) => known.reduce((sum, mark) => sum + (mark.weight / weight) * f(mark.point[column]), 0);
  // Measured from one of its values, a constant column has a deviation of exactly 0.
  const origin = known[0]?.point[column] ?? 0;
  const mean = origin + average((value) => value - origin);
  return { mean, deviation: Math.sqrt(average((value) => (value - mean) ** 2)) };
}

/** The unit direction of most variance among those at right angles to `earlier`. */
function leading(rows, shares, start, earlier) {
  const unit = (vector) => {
    for (const other of [...earlier, ...earlier]) addTo(vector, -dot(vector, other), other);
    const length = Math.hypot(...vector);
    return length ? vector.map((value) => value / length) : null;
  };
  let direction = unit(start);
  for (let step = 0, moved = 1; step < MOST_STEPS && moved > SETTLED; step++) {
    const pulled = new Float64Array(direction.length);
    for (const [i, row] of rows.entries()) addTo(pulled, shares[i] * dot(row, direction), row);
    const next = unit(pulled) ?? direction;
    moved = 1 - dot(next, direction);
    direction = next;
  }
  return direction;
}
