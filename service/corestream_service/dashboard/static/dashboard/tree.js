/** The merge-reduce tree. Epoch h takes 2^(h-1) leaves, and ends as one node of level h-1. */

import { svg } from "./dom.js";
import { bytes, counted, real } from "./format.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [8, 292, 8, 92];
const OPEN_SHARE = 0.55;
const WIDEST_FINISHED = 30;
const FEWEST_LEVELS = 2;
const BRANCHED_LEVELS = 4;
const OTHERS_WIDTH = 90;
const MOST_BARS = 60;

const label = (x, text) => svg("text", { x, y: BOTTOM + 18 }, text);
const isRoot = (node) => node.level === node.epoch - 1;

/** A stream has a tree for each bucket and merged source. Their nodes are listed one tree after another. */
function lastTree(nodes) {
  const follows = (node, before) =>
    isRoot(before) ? node.epoch > before.epoch : node.epoch === before.epoch && node.level < before.level;
  const first = nodes.findLastIndex((node, at) => !nodes[at - 1]?.epoch || !follows(node, nodes[at - 1]));
  return nodes.slice(first).filter((node) => node.epoch > 0);
}

export function drawTree(figure, caption, all) {
  const nodes = lastTree(all);
  const others = all.length - nodes.length;
  if (others && !nodes.length) {
    figure.replaceChildren(...bars(all, RIGHT - LEFT));
    caption.textContent =
      "Each bar is a node that stands for a bucket or a merged source, as high as its weight.";
    return;
  }
  const left = LEFT + (others && OTHERS_WIDTH + 10);
  const finished = nodes.filter(isRoot);
  const open = nodes.filter((node) => node.level >= 0 && !isRoot(node));
  const pending = nodes.find((node) => node.level < 0);
  const epoch = (open[0] ?? pending)?.epoch ?? (finished.at(-1)?.epoch ?? 0) + 1;

  const height = (level) => BOTTOM - ((BOTTOM - TOP) * (level + 1)) / Math.max(epoch, FEWEST_LEVELS);
  const slot = Math.min(WIDEST_FINISHED, ((1 - OPEN_SHARE) * (RIGHT - left)) / Math.max(1, finished.length));
  const start = left + slot * finished.length;
  const span = (level) => (RIGHT - start) / 2 ** (epoch - 1 - level);
  const subtree = (node, from, width) => [
    svg("path", {
      class: "reduced",
      d: `M${from} ${BOTTOM}L${from + width / 2} ${height(node.level)}L${from + width} ${BOTTOM}z`,
    }),
    disc(node, from + width / 2, height(node.level)),
  ];

  const shapes = finished.flatMap((node, number) => subtree(node, left + number * slot, slot));
  let reached = start;
  for (const node of open) {
    shapes.push(...subtree(node, reached, span(node.level)));
    reached += span(node.level);
  }
  if (pending) shapes.push(disc(pending, reached + span(0) / 2, BOTTOM));

  const branches = [];
  for (let level = epoch - 1; level > Math.max(0, epoch - 1 - BRANCHED_LEVELS); level--) {
    for (let place = 0; place < 2 ** (epoch - 1 - level); place++) {
      const [x, arm, below] = [start + (place + 0.5) * span(level), span(level) / 4, height(level - 1)];
      const unmade = x + 2 * arm > reached + 1e-9;
      if (unmade)
        branches.push(
          svg("path", { class: "edge", d: `M${x - arm} ${below}L${x} ${height(level)}L${x + arm} ${below}` }),
        );
    }
  }
  const root = svg("circle", { class: "edge", cx: (start + RIGHT) / 2, cy: height(epoch - 1), r: 4 });
  figure.replaceChildren(
    svg("path", { class: "edge", d: `M${LEFT} ${BOTTOM}H${RIGHT}` }),
    ...(others ? bars(all.slice(0, others), OTHERS_WIDTH) : []),
    ...branches,
    root,
    ...shapes,
    ...finished.map((node, number) =>
      label(left + (number + 0.5) * slot, slot > 12 || number % 3 === 0 ? node.epoch : ""),
    ),
    label((start + RIGHT) / 2, `epoch ${epoch}`),
  );
  const leaves = open.reduce((sum, node) => sum + 2 ** node.level, 0);
  caption.textContent = [
    others ? "The newest tree; the bars are the nodes of other buckets or sources." : "",
    epoch > 1
      ? `Epoch ${epoch} has ${leaves} of ${2 ** (epoch - 1)} leaves.`
      : others
        ? ""
        : "Nothing is reduced yet.",
    pending ? `Waiting for a leaf to fill: ${counted(pending.items, "item")}.` : "",
  ].join(" ");
}

function bars(nodes, width) {
  const shown = nodes.slice(-MOST_BARS);
  const [step, heaviest] = [width / Math.max(shown.length, 8), Math.max(...shown.map((node) => node.weight))];
  const bar = (node, number) => {
    const height = Math.max(1, (0.6 * (BOTTOM - TOP) * node.weight) / heaviest);
    return svg(
      "rect",
      { class: "others", x: LEFT + number * step, y: BOTTOM - height, width: 0.75 * step, height },
      title(node),
    );
  };
  const text =
    shown.length < nodes.length ? `last ${shown.length} of ${nodes.length}` : counted(nodes.length, "node");
  return [...shown.map(bar), label(LEFT + width / 2, text)];
}

function disc(node, cx, cy) {
  return svg(
    "circle",
    { class: node.level < 0 ? "pending" : "node", cx, cy, r: node.level < 0 ? 4 : 5 },
    title(node),
  );
}

function title({ epoch, level, items, weight, bytes: size }) {
  const place = level < 0 ? "Pending" : epoch ? `Epoch ${epoch}, level ${level}` : "A whole tree";
  return svg("title", {}, `${place}: ${counted(items, "item")} of weight ${real(weight)}, ${bytes(size)}`);
}
