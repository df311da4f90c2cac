/** The stored nodes, oldest first. Each is wider for more weight, and higher for more weight per item. */

import { svg } from "../dom.js";
import { bytes, counted, real } from "../format.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [8, 292, 8, 92];
const MOST_NODES = 60;
// The full height stands for at least this many doublings of the weight per item.
const FEWEST_DOUBLINGS = 4;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function drawTree(figure, caption, all) {
  const nodes = all.slice(-MOST_NODES);
  // By the square root of the weight, so that light nodes can be seen beside heavy ones.
  const widths = nodes.map((node) => Math.sqrt(node.weight));
  const doublings = nodes.map((node) => Math.log2(node.weight / node.items));
  const lowest = Math.min(...doublings);
  const rise = (BOTTOM - TOP) / Math.max(Math.max(...doublings) - lowest, FEWEST_DOUBLINGS);
  const unit = (RIGHT - LEFT) / sum(widths);

  const shapes = nodes.flatMap((node, at) => {
    const from = LEFT + unit * sum(widths.slice(0, at));
    const to = from + unit * widths[at];
    const [x, y] = [(from + to) / 2, BOTTOM - rise * (doublings[at] - lowest)];
    return [
      svg("path", { class: "reduced", d: `M${from} ${BOTTOM}L${x} ${y}L${to} ${BOTTOM}z` }),
      svg("circle", { class: node.level < 0 ? "pending" : "node", cx: x, cy: y, r: 3.5 }, title(node)),
    ];
  });
  const extent = nodes.length < all.length ? `last ${nodes.length} of ${all.length}` : "oldest to newest";
  figure.replaceChildren(
    svg("path", { class: "edge", d: `M${LEFT} ${BOTTOM}H${RIGHT}` }),
    ...shapes,
    svg("text", { x: (LEFT + RIGHT) / 2, y: BOTTOM + 18 }, extent),
  );
  const pending = all.find((node) => node.level < 0);
  const items = counted(sum(all.map((node) => node.items)), "item");
  caption.textContent = [
    `Retained: ${items} in ${bytes(sum(all.map((node) => node.bytes)))}.`,
    pending ? `Waiting for a leaf to fill: ${counted(pending.items, "item")}.` : "",
  ].join(" ");
}

function title({ epoch, level, items, weight, bytes: size }) {
  const place = level < 0 ? "Pending" : epoch ? `Epoch ${epoch}, level ${level}` : "A whole tree";
  return svg("title", {}, `${place}: ${counted(items, "item")} of weight ${real(weight)}, ${bytes(size)}`);
}
