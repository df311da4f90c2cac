/** Saving, listing, opening and downloading models. */

import { ask, Problem, request } from "../api.js";
import { attempt, html, refill, rowButton, saveFile } from "../dom.js";
import { feed } from "../feed.js";
import { moment } from "../format.js";

/** @typedef {import("../state.js").State} State */

/**
 * Saves under a name, and asks before it replaces what has that name. Returns whether it saved.
 * @param {string} path @param {string} name @param {import("../api.js").Options} options
 */
export async function saveAs(path, name, options) {
  const url = `${path}/${encodeURIComponent(name)}`;
  try {
    await ask(url, { ...options, method: "PUT", headers: { "If-None-Match": "*" } });
  } catch (error) {
    if (!(error instanceof Problem && error.status === 412)) throw error;
    if (!confirm(`Replace "${name}"?`)) return false;
    await ask(url, { ...options, method: "PUT" });
  }
  return true;
}

/** The button that deletes something saved, once the user has confirmed. */
export function deleteButton(path, name, alert, done) {
  const remove = async () => {
    if (!confirm(`Delete "${name}"?`)) return;
    await ask(`${path}/${encodeURIComponent(name)}`, { method: "DELETE" });
    done();
  };
  const attributes = { class: "link writes", "aria-label": `Delete ${name}` };
  return rowButton(`delete ${name}`, "Delete", () => attempt(alert, remove), attributes);
}

/** @param {State} state @param {import("../dom.js").Parts} parts @param {(name: string) => void} open */
export function showSavedModels(state, parts, open) {
  const path = `${state.path}/models`;
  const alert = parts["fit-error"];

  function row({ name, type, saved_at: savedAt }) {
    const download = async () => saveFile((await request(`${path}/${name}`, {})).content, `${name}.json`);
    return html(
      "li",
      {},
      rowButton(`open ${name}`, name, () => open(name), { "aria-label": `Open ${name}`, class: "link name" }),
      html("span", { class: "muted" }, `${type}, ${moment(savedAt)}`),
      rowButton(`get ${name}`, "Download", () => attempt(alert, download), {
        "aria-label": `Download ${name}`,
      }),
      deleteButton(path, name, alert, () => reload()),
    );
  }

  const reload = feed(state, parts.saved, {
    question: () => ({}),
    load: (_, signal) => ask(path, { signal }),
    show: (reply) => refill(parts["saved-models"], ...(reply?.models.map(row) ?? [])),
    share: 0.01,
  });
  parts.saving.onsubmit = (event) => {
    event.preventDefault();
    const name = parts.saving.elements.model.value;
    const { query, part } = state.data.model ?? {};
    attempt(alert, async () => {
      if (!(await saveAs(path, name, { body: query, query: part }))) return;
      reload();
      open(name);
    });
  };
  parts["download-model"].onclick = () => {
    const { query, name = `${state.name}-model` } = state.data.model ?? {};
    saveFile(new Blob([JSON.stringify(query)], { type: "application/json" }), `${name}.json`);
  };
  state.watch(
    () => [state.data.model],
    () => {
      parts.saving.hidden = !state.data.model;
    },
  );
}
