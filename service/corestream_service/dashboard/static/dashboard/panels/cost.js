/** The model's cost on the chosen items, and its clusters' shares. */

import { ask } from "../api.js";
import { html, refill, series, swatch } from "../dom.js";
import { feed } from "../feed.js";
import { counted, percent, real } from "../format.js";
import { typeOf } from "../model.js";

const MOST_SHARES = 12;
const BOUNDS = {
  exact: () => "exact",
  certain: (range) => `certainly ${range}`,
  confidence: (range) => `95% interval ${range}`,
};

/** @typedef {import("../state.js").State} State */

const numbers = new WeakMap();
let count = 0;

/**
 * The `question` and `load` of a feed that posts the model to a route. The question holds only a number for it.
 * @param {State} state @param {string} route @param {() => Record<string, unknown> | false} query
 */
export function aboutModel(state, route, query) {
  return {
    question() {
      const { model } = state.data;
      if (model && !numbers.has(model)) numbers.set(model, ++count);
      const asked = model && query();
      return asked ? { query: asked, model: numbers.get(model) } : null;
    },
    load: ({ query }, signal) =>
      ask(`${state.path}/${route}`, { query, body: state.data.model?.query, signal }),
  };
}

/** @param {State} state @param {import("../dom.js").Parts} parts */
export function showCost(state, parts) {
  feed(state, parts.cost, {
    ...aboutModel(state, "evaluate", () => state.part()),
    show(reply) {
      const { model } = state.data;
      state.put({ radius: model?.query.type === "kcenter" ? reply?.cost : undefined });
      refill(parts.fitted, ...(reply && model ? report(reply, model) : []));
    },
  });
}

/** @param {import("../model.js").Model} model */
function report(reply, model) {
  const { query, notes } = model;
  if (!reply.total_weight)
    return [html("p", { class: "muted" }, "There are no items on show, so there is no cost.")];
  const type = typeOf(query);
  const shares = reply.shares.map((share, number) =>
    html(
      "li",
      {},
      swatch(series(query.colors?.[number] ?? number)),
      html("b", {}, number + 1),
      percent(share),
    ),
  );
  const likelihood = reply.mean_log_likelihood;
  const lines = [
    BOUNDS[reply.bound](`${real(reply.lower)} to ${real(reply.upper)}`),
    likelihood !== undefined && `mean log-likelihood ${real(likelihood)}`,
  ];
  const remarks = [type.legend, ...notes.map((note) => `Note: ${note}.`)].filter(Boolean).join(" ");
  return [
    html("p", { class: "muted" }, `${type.cost} of ${counted(reply.count, "item")}`),
    html("p", { class: "figure" }, real(reply.cost)),
    ...lines.filter(Boolean).map((line) => html("p", { class: "muted" }, line)),
    html(
      "ul",
      { class: "key", "aria-label": "Share of the weight" },
      ...(shares.length > MOST_SHARES ? [] : shares),
    ),
    html("p", { class: "muted" }, remarks),
  ];
}
