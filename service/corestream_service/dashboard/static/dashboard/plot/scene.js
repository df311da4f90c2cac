/** Where the marks and a model's centres lie on two axes, and how much of the plane shows them all. */

import { dot } from "./axes.js";

const OUTLINE_STEPS = 96;
const MARGIN = 0.06;
// The range of an axis stays while the marks fit it, and fill at least this share of it.
const LEAST_FILL = 0.6;

/** @typedef {{min: number, max: number}} Range */
/** @typedef {{x: Range, y: Range}} Box */

/** Whether a place is known on both axes. */
export const isWhole = ({ x, y }) => x !== null && y !== null;

/** @param {any[]} marks @param {(mark: any) => {tone: string, faded: boolean}} styleOf */
export function placeMarks(marks, x, y, styleOf) {
  const heaviest = marks.reduce((most, mark) => Math.max(most, mark.weight), 0);
  const usual = marks.reduce((sum, mark) => sum + mark.weight / marks.length, 0);
  return marks.map((mark) => ({
    mark,
    x: x.of(mark),
    y: y.of(mark),
    // Relative to the usual weight, unless that would make the heaviest dot cover the others.
    strength: mark.weight / Math.max(usual, heaviest / 25),
    along: mark.direction && [x, y].map((axis) => (axis.vector ? dot(axis.vector, mark.direction) : 0)),
    guessed: (x.fills || y.fills) && mark.point.includes(null),
    ...styleOf(mark),
  }));
}

/** @param {import("../model.js").Shape[]} shapes */
export function placeCenters(shapes, x, y) {
  return shapes.map((shape, number) => {
    const place = { x: x.vector ? x.of(shape) : null, y: y.vector ? y.of(shape) : null };
    const isOutlined =
      isWhole(place) && shape.spread && !((x.fills || y.fills) && shape.point.includes(null));
    return {
      ...place,
      number,
      tone: shape.tone,
      outline: isOutlined && outline(place, shape.spread, x.vector, y.vector),
    };
  });
}

/** The range that shows these values: `last` again if it suits them. @param {Range | undefined} last */
export function extent(values, last, margin = MARGIN) {
  let min = Infinity;
  let max = -Infinity;
  for (const value of values) {
    min = Math.min(min, value ?? min);
    max = Math.max(max, value ?? max);
  }
  if (min > max) return { min: 0, max: 1 };
  const room = margin * (max - min || Math.abs(max) || 1);
  const fills = last && max - min + 2 * room >= LEAST_FILL * (last.max - last.min);
  return fills && last.min < min && max < last.max ? last : { min: min - room, max: max + room };
}

/** The shadow of a centre's ellipsoid: a circle, under the Cholesky factor of the projected matrix. */
function outline({ x, y }, spread, u, v) {
  const a = Math.sqrt(spread(u, u));
  const b = a && spread(u, v) / a;
  const c = Math.sqrt(Math.max(0, spread(v, v) - b * b));
  return Array.from({ length: OUTLINE_STEPS + 1 }, (_, step) => {
    const angle = (2 * Math.PI * step) / OUTLINE_STEPS;
    return { x: x + a * Math.cos(angle), y: y + b * Math.cos(angle) + c * Math.sin(angle) };
  });
}
