/** How each kind of item is drawn. An item has one or more elements: points, or lines through points. */

const point = (values) => ({ point: values });
const CENTERS = ["kmeans", "kmedian", "kcenter"];
const SIZED = "A larger dot stands for more of the stream.";

export const KINDS = {
  points: {
    noun: "point",
    key: "points",
    elements: (item) => [point(item)],
    example: (row) => row,
    models: ["gmm", ...CENTERS],
    size: 2000,
    legend: SIZED,
  },
  incomplete_points: {
    noun: "incomplete point",
    key: "points",
    elements: (item) => [point(item)],
    example: (row) => row,
    models: CENTERS,
    size: 2000,
    legend: `${SIZED} A tick on an axis lacks the other value; a ring takes the mean for what it lacks.`,
  },
  point_sets: {
    noun: "point-set",
    key: "point_sets",
    elements: (item) => item.map(point),
    example: (row) => [row],
    models: CENTERS,
    size: 500,
    legend: `${SIZED} Point at one to see the rest of its set.`,
  },
  line_sets: {
    noun: "line-set",
    key: "line_sets",
    elements: (item) => item,
    example: (row) => [{ point: row, direction: row }],
    models: CENTERS,
    size: 200,
    legend: "A stronger line stands for more of the stream. Dots are the points as sent.",
  },
};

/** One mark for each element of each item of a coreset. */
export function marksOf(kind, coreset) {
  return coreset[kind.key].flatMap((values, item) => {
    const shared = {
      item,
      weight: coreset.weights[item],
      index: coreset.indices[item],
      id: coreset.ids?.[item],
      tags: Object.entries(coreset.tags ?? {}).map(([name, values]) => [name, values[item]]),
    };
    return kind.elements(values).map((element, position) => ({ ...element, ...shared, position }));
  });
}
