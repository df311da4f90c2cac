/** Dragging a box over a chart. */

const SMALLEST_PIXELS = 12;

/**
 * Shows `outline` during a drag, and then calls `zoom` with the box as {x: {min, max}, y: {min, max}}.
 * A `tall` box always has the chart's whole height. Returns the function that ends this.
 */
export function onZoom(chart, outline, zoom, { tall = false } = {}) {
  const { canvas } = chart;
  const listening = new AbortController();
  const on = (name, listener) => canvas.addEventListener(name, listener, { signal: listening.signal });
  let start = null;
  const box = ({ offsetX, offsetY }) => ({
    left: Math.min(start.x, offsetX),
    top: tall ? chart.chartArea.top : Math.min(start.y, offsetY),
    width: Math.abs(offsetX - start.x),
    height: tall ? chart.chartArea.height : Math.abs(offsetY - start.y),
  });
  const values = (scale, from, to) => ({
    min: scale.getValueForPixel(from),
    max: scale.getValueForPixel(to),
  });

  on("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = { x: event.offsetX, y: event.offsetY };
    canvas.setPointerCapture(event.pointerId);
  });
  on("pointermove", (event) => {
    if (!start) return;
    for (const [side, pixels] of Object.entries(box(event))) outline.style[side] = `${pixels}px`;
    outline.hidden = false;
  });
  on("pointerup", (event) => {
    if (!start) return;
    const { left, top, width, height } = box(event);
    if (Math.min(width, height) < SMALLEST_PIXELS) return;
    zoom({ x: values(chart.scales.x, left, left + width), y: values(chart.scales.y, top + height, top) });
  });
  on("lostpointercapture", () => {
    start = null;
    outline.hidden = true;
  });
  return () => listening.abort();
}
