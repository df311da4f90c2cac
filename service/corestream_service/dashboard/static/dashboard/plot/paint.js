/** What Chart.js has no element for: endless lines, ticks on an axis, and numbered markers that keep apart. */

import { color } from "../dom.js";
import { isWhole } from "./scene.js";

const TICK_PIXELS = 9;
const MARKER_PIXELS = 9;
// Past this many centres, markers are plain dots.
const MOST_NUMBERED = 60;

/** @returns {[number, number]} */
export function pixelOf({ scales, chartArea }, { x, y }) {
  return [
    x === null ? chartArea.left : scales.x.getPixelForValue(x),
    y === null ? chartArea.bottom : scales.y.getPixelForValue(y),
  ];
}

/** Lines and ticks, under the dots. */
export function paintStrokes(chart, placed) {
  const faint = Math.min(0.7, 3.2 / Math.sqrt(placed.length));
  inside(chart, (context, tones) => {
    for (const each of placed) {
      if (!each.along && isWhole(each)) continue;
      const opacity = Math.min(0.9, (each.along ? faint : 0.5) * Math.max(0.3, Math.sqrt(each.strength)));
      context.strokeStyle = tones(each.tone);
      context.globalAlpha = each.faded ? opacity / 6 : opacity;
      context.lineWidth = Math.max(0.6, Math.sqrt(each.strength));
      if (each.along) line(chart, each);
      else rule(chart, each, TICK_PIXELS);
    }
  });
}

/** The centres' markers, and rings about the elements of the item that is being read. */
export function paintMarkers(chart, centers, pointed) {
  inside(chart, (context, tones) => {
    const font = `600 11px ${Chart.defaults.font.family}`;
    Object.assign(context, { font, textAlign: "center", textBaseline: "middle", lineWidth: 2 });
    const taken = [];
    for (const center of centers) {
      context.strokeStyle = tones(center.tone);
      context.fillStyle = tones(center.tone);
      if (!isWhole(center)) {
        rule(chart, center, chart.width + chart.height);
        continue;
      }
      const pixel = pixelOf(chart, center);
      const isNumbered = centers.length <= MOST_NUMBERED;
      const place = isNumbered ? freePlace(pixel, taken) : pixel;
      taken.push(place);
      segment(context, pixel, place);
      context.strokeStyle = tones("card");
      circle(context, place, isNumbered ? MARKER_PIXELS : 4);
      context.fill();
      context.stroke();
      context.fillStyle = tones("card");
      if (isNumbered) context.fillText(center.number + 1, ...place);
    }
    Object.assign(context, { strokeStyle: tones("text"), lineWidth: 1.5 });
    for (const each of pointed) {
      circle(context, pixelOf(chart, each), 7);
      context.stroke();
      if (each.along) line(chart, each);
    }
  });
}

/** The first place on a spiral about the pixel at which a marker hides no other. */
function freePlace(pixel, taken) {
  const [x, y] = pixel;
  for (let step = 0; ; step++) {
    const reach = MARKER_PIXELS * Math.sqrt(step);
    const place = [x + reach * Math.cos(2.4 * step), y + reach * Math.sin(2.4 * step)];
    if (taken.every(([u, v]) => Math.hypot(u - place[0], v - place[1]) > 2 * MARKER_PIXELS)) return place;
  }
}

/** Runs `paint(context, tones)` inside the axes. */
function inside({ ctx, chartArea }, paint) {
  const known = new Map();
  Chart.helpers.clipArea(ctx, chartArea);
  paint(ctx, (tone) => known.get(tone) ?? known.set(tone, color(tone)).get(tone));
  Chart.helpers.unclipArea(ctx);
}

/** A line from edge to edge. One that is seen end on leaves only its dot. */
function line(chart, each) {
  const { ctx, scales, chartArea, width, height } = chart;
  const [x, y] = pixelOf(chart, each);
  const dx = (each.along[0] * chartArea.width) / (scales.x.max - scales.x.min);
  const dy = (-each.along[1] * chartArea.height) / (scales.y.max - scales.y.min);
  const length = Math.hypot(dx, dy);
  if (!length) return;
  const [u, v] = [dx / length, dy / length];
  const nearest = (width / 2 - x) * u + (height / 2 - y) * v;
  const end = (t) => [x + t * u, y + t * v];
  segment(ctx, end(nearest - width - height), end(nearest + width + height));
}

/** What is known on one axis only is a stroke that starts on that axis. */
function rule(chart, each, length) {
  if (each.x === null && each.y === null) return;
  const [x, y] = pixelOf(chart, each);
  segment(chart.ctx, [x, y], each.x === null ? [x + length, y] : [x, y - length]);
}

function circle(context, place, radius) {
  const [x, y] = place;
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
}

function segment(context, from, to) {
  context.beginPath();
  context.moveTo(...from);
  context.lineTo(...to);
  context.stroke();
}
