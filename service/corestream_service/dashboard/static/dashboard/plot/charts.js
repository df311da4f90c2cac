/** What the plots share. */

import { color } from "../dom.js";

Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;
Chart.defaults.plugins.legend.display = false;

/** The options of a linear axis, in the current theme. */
export function scale(title, ticks = {}, others = {}) {
  return {
    type: "linear",
    title: { display: Boolean(title), text: title, color: color("muted") },
    ticks: { color: color("muted"), maxRotation: 0, maxTicksLimit: 9, includeBounds: false, ...ticks },
    grid: { color: color("line", 0.6), tickColor: "transparent" },
    border: { color: color("line") },
    ...others,
  };
}

/** A chart that goes with the page of its stream. @param {import("../state.js").State} state @returns {any} */
export function chartOn(state, canvas, config) {
  const chart = new Chart(canvas, config);
  state.closed.addEventListener("abort", () => chart.destroy());
  return chart;
}
