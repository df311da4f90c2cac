/** The types of model that the page fits and draws. */

import { series } from "./dom.js";
import { dot } from "./plot/axes.js";

/**
 * @typedef {object} Model The one on show.
 * @property {any} query As the service's `fit` gave it, and as its `evaluate` takes it.
 * @property {string} origin What it is and what it was fitted to, in a sentence.
 * @property {string[]} notes
 * @property {{since?: any, until?: any, where: string[]}} part The range and the filter that it was fitted to.
 * @property {string} [name] If it is a saved one.
 */
/** @typedef {{point: (number | null)[], tone: string, spread?: (u: any, v: any) => number}} Shape */

// The ellipse that holds 95% of a Gaussian in the plane has this squared Mahalanobis radius.
const ELLIPSE = -2 * Math.log(0.05);
// The fields of a query that have an element for each cluster.
const BY_CLUSTER = ["centers", "colors", "weights", "means", "covariances"];

export const TYPES = {
  gmm: {
    label: "Gaussian mixture",
    request: { type: "gmm" },
    cost: "Negative log-likelihood",
    legend: "Each ellipse holds 95% of its component.",
  },
  kmeans: { label: "k-means", request: { type: "kmeans" }, cost: "Sum of squared distances" },
  kmedian: { label: "k-median", request: { type: "kmeans", loss: "distance" }, cost: "Sum of distances" },
  kcenter: {
    label: "k-center",
    request: { type: "kcenter" },
    cost: "Radius",
    legend: "Each outline is a ball of that radius.",
  },
};

/** @returns {{label: string, cost: string, legend?: string}} */
export function typeOf({ type, loss = "squared" }) {
  if (type !== "kmeans" || loss === "squared") return TYPES[type] ?? { label: type, cost: "Cost" };
  return loss === "distance"
    ? TYPES.kmedian
    : { label: `k-means with the ${loss} loss`, cost: "Sum of losses" };
}

/** @returns {number[][]} */
export const centersOf = (query) => query.means ?? query.centers ?? [];

/**
 * The model's centres in the stream's columns, with null in those that it lacks. `radius` is k-center's.
 * @param {string[]} columns @returns {Shape[]}
 */
export function shapesOf(query, columns, radius) {
  const folded = (name) => name.trim().toLowerCase();
  const places = new Map(columns.map((name, at) => [folded(name), at]));
  const own = query.columns?.map((name) => places.get(folded(name)) ?? Number(name)) ?? [...columns.keys()];
  const inModel = (vector) => own.map((column) => vector[column]);
  const scaled = (vector) => inModel(vector).map((value, at) => value * (query.column_scales?.[at] ?? 1));
  return centersOf(query).map((center, number) => {
    const point = columns.map(() => null);
    own.forEach((column, at) => {
      point[column] = center[at];
    });
    const covariance = query.covariances?.[number];
    const ellipse = (u, v) => ELLIPSE * dot(inModel(u), times(covariance, inModel(v)));
    const ball = (u, v) => radius ** 2 * dot(scaled(u), scaled(v));
    const spread = covariance ? ellipse : query.type === "kcenter" && radius ? ball : undefined;
    return { point, spread, tone: series(query.colors?.[number] ?? number) };
  });
}

/** A covariance, which may be given by its diagonal or by one variance, times a vector. */
function times(covariance, vector) {
  if (!Array.isArray(covariance)) return vector.map((value) => covariance * value);
  return covariance.map((row, at) => (Array.isArray(row) ? dot(row, vector) : row * vector[at]));
}

/** The same model, with each cluster under the number of the earlier model's that is nearest to it. */
export function renumbered(query, earlier) {
  const centers = centersOf(query);
  const before = centersOf(earlier);
  if (before[0]?.length !== centers[0]?.length) return query;
  const gap = (a, b) =>
    a.reduce((sum, value, at) => sum + ((value - b[at]) / (query.column_scales?.[at] ?? 1)) ** 2, 0);
  const pairs = before
    .slice(0, centers.length)
    .flatMap((old, number) => centers.map((center, at) => ({ number, at, distance: gap(old, center) })));
  const sources = new Map();
  const free = new Set(centers.keys());
  for (const { number, at } of pairs.sort((a, b) => a.distance - b.distance))
    if (!sources.has(number) && free.delete(at)) sources.set(number, at);
  const rest = [...free];
  const order = centers.map((_, number) => sources.get(number) ?? rest.shift());
  const fields = BY_CLUSTER.filter((field) => query[field]);
  return {
    ...query,
    ...Object.fromEntries(fields.map((field) => [field, order.map((at) => query[field][at])])),
  };
}
