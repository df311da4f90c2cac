/** Saving a drift request as a monitor, and the list of those with their latest scores. */

import { ask } from "../api.js";
import { attempt, html, refill, rowButton } from "../dom.js";
import { feed } from "../feed.js";
import { moment, real, tagText } from "../format.js";
import { deleteButton, saveAs } from "./saved.js";

// Monitors run whether or not the stream changes, so their list is read again after this long.
const REFRESH_MS = 5000;

/**
 * @param {import("../state.js").State} state @param {import("../dom.js").Parts} parts
 * @param {() => object | null} request The one on show.
 */
export function showMonitors(state, parts, request) {
  const path = `${state.path}/monitors`;
  const alert = parts["monitor-error"];

  function open({ reference, current, by }) {
    const options = (prefix, { since, until, where = {} }) => ({
      [`${prefix}since`]: since,
      [`${prefix}until`]: until,
      [`${prefix}where`]: Object.entries(where).flatMap(([tag, values]) =>
        [values].flat().map((value) => `${tag}:${tagText(value)}`),
      ),
    });
    state.set({ ...options("reference_", reference ?? {}), ...options("current_", current), drift_by: by });
  }

  function row({ name, request: saved, score, drifted, error, ran_at: ranAt }) {
    const verdict = score === undefined ? "" : `${drifted ? "drift" : "no drift"}, score ${real(score, 3)}`;
    return html(
      "li",
      {},
      rowButton(`open ${name}`, name, () => open(saved), {
        "aria-label": `Open ${name}`,
        class: "link name",
      }),
      html("span", { class: error || drifted ? "alarm" : "calm" }, error ?? verdict),
      html("span", { class: "muted" }, ranAt ? moment(ranAt) : "not run yet"),
      deleteButton(path, name, alert, () => reload()),
    );
  }

  const reload = feed(state, parts.monitors, {
    question: () => (state.get("tab") === "drift" ? {} : null),
    load: (_, signal) => ask(path, { signal }),
    show: (reply) => refill(parts["saved-monitors"], ...(reply?.monitors.map(row) ?? [])),
    version: () => Math.floor(Date.now() / REFRESH_MS),
  });
  parts.monitoring.onsubmit = (event) => {
    event.preventDefault();
    const name = parts.monitoring.elements.monitor.value;
    attempt(alert, async () => (await saveAs(path, name, { body: request() })) && reload());
  };
}
