/** The panel that fits a model, and keeps its cost current. */

import { remember } from "./address.js";
import { ask } from "./api.js";
import { dot } from "./axes.js";
import { html, offer, series } from "./dom.js";
import { percent, real, whole } from "./format.js";
import { Paced } from "./pace.js";

const SHARE_OF_TIME = 0.05;
// The ellipse that holds 95% of a Gaussian in the plane has this squared Mahalanobis radius.
const ELLIPSE = -2 * Math.log(0.05);

const centers = ({ model }) =>
  model.centers.map((point, number) => ({ point, color: model.colors?.[number] }));

const MODELS = {
  gmm: {
    label: "Gaussian mixture",
    request: { type: "gmm" },
    cost: "Negative log-likelihood",
    legend: "Each ellipse holds 95% of its component.",
    shapes: ({ model }) =>
      model.means.map((point, number) => ({
        point,
        spread: (u, v) =>
          ELLIPSE *
          dot(
            u,
            model.covariances[number].map((row) => dot(row, v)),
          ),
      })),
  },
  kmeans: {
    label: "k-means",
    request: { type: "kmeans" },
    cost: "Sum of squared distances",
    shapes: centers,
  },
  kmedian: {
    label: "k-median",
    request: { type: "kmeans", loss: "distance" },
    cost: "Sum of distances",
    shapes: centers,
  },
  kcenter: {
    label: "k-center",
    request: { type: "kcenter" },
    cost: "Radius",
    legend: "Each outline is a ball of that radius.",
    shapes: (fit) =>
      centers(fit).map((center) => ({ ...center, spread: (u, v) => fit.cost ** 2 * dot(u, v) })),
  },
};

const BOUNDS = {
  exact: () => "exact",
  certain: (range) => `certainly ${range}`,
  confidence: (range) => `95% interval ${range}`,
};

export class ModelPanel {
  #view;
  #form;
  #wanted = null;
  #fit = null;
  /** The state of the stream that the cost on show is for. */
  #seen = null;
  #paced = new Paced(
    (signal) => this.#refresh(signal),
    SHARE_OF_TIME,
    (error) => this.#failed(error),
  );

  /** `view` has the stream's `parts`, `path`, `range`, `state`, `drift` and `draw()`. */
  constructor(view, kind, settings, options) {
    this.#view = view;
    const form = view.parts.fitting;
    const { type, k, follow } = (this.#form = form.elements);
    offer(
      type,
      kind.models.map((key) => [key, MODELS[key].label]),
      options.fit,
    );
    k.value = options.k ?? Math.min(settings.k, k.max);
    follow.checked = Boolean(options.follow);
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#want({ fit: type.value, k: k.value });
    };
    view.parts.clear.onclick = () => this.#want(null);
    follow.onchange = () => {
      remember({ follow: follow.checked && 1 });
      if (follow.checked && this.#wanted) this.#want(this.#wanted);
    };
    this.#show();
    if (options.fit === type.value && form.checkValidity()) this.#want({ fit: type.value, k: k.value });
  }

  get shapes() {
    return this.#fit?.type.shapes(this.#fit) ?? [];
  }

  /** Evaluates the model again without waiting, as when the range of time has changed. */
  hurry() {
    this.#seen = null;
    if (this.#wanted) this.#paced.run();
  }

  stop() {
    this.#paced.stop();
  }

  #want(wanted) {
    [this.#wanted, this.#fit] = [wanted, null];
    remember(wanted ?? { fit: null, k: null });
    this.#view.parts["fit-error"].textContent = "";
    this.#view.drift.show(null);
    this.#paced.stop();
    this.hurry();
    this.#show();
    this.#view.draw();
  }

  async #refresh(signal) {
    const { path, range, state, drift, parts } = this.#view;
    if (state === this.#seen) return;
    const { query } = range;
    const type = MODELS[this.#wanted.fit];
    const keep = this.#fit && !this.#form.follow.checked;
    const body = keep ? this.#fit.model : { ...type.request, k: Number(this.#wanted.k) };
    const reply = await ask(`${path}/${keep ? "evaluate" : "fit"}`, { query, body, signal });
    this.#fit = { ...this.#fit, ...reply, type, ...(!keep && { fittedAt: reply.count }) };
    parts["fit-error"].textContent = "";
    this.#show();
    this.#view.draw();
    await drift.refresh(this.#fit.model, signal);
    this.#seen = state;
  }

  #failed(error) {
    // An empty stream (409) can be fitted once it has items. Other refusals would only repeat.
    if (error.status === 409) this.#seen = this.#view.state;
    else if (!error.passing) this.#want(null);
    this.#view.parts["fit-error"].textContent = error.message;
    this.#show();
  }

  #show() {
    const { parts } = this.#view;
    const fit = this.#fit;
    const waiting = this.#wanted && !fit && !parts["fit-error"].textContent;
    parts.clear.hidden = !this.#wanted;
    parts["fit-hint"].textContent = waiting
      ? "Fitting…"
      : this.#wanted
        ? ""
        : "A fit describes all the items, and is drawn over the coreset.";
    parts.fitted.replaceChildren(...(fit ? report(fit, this.shapes) : []));
  }
}

function report(fit, shapes) {
  const most = Math.max(...fit.shares) || 1;
  const shares = fit.shares.map((share, number) => {
    const bar = html("i");
    Object.assign(bar.style, {
      width: `${(100 * share) / most}%`,
      background: `var(--${series(shapes[number].color ?? number)})`,
    });
    return html("li", {}, html("b", {}, number + 1), bar, percent(share));
  });
  const perItem =
    fit.mean_log_likelihood === undefined ? [] : [`mean log-likelihood ${real(fit.mean_log_likelihood)}`];
  const age =
    fit.fittedAt === fit.count
      ? ""
      : `Fitted to ${whole(fit.fittedAt)} items; the cost is for ${whole(fit.count)}.`;
  const notes = [fit.type.legend, age, ...fit.notes.map((note) => `Note: ${note}.`)]
    .filter(Boolean)
    .join(" ");
  return [
    html("p", { class: "muted" }, fit.type.cost),
    html("p", { class: "figure" }, real(fit.cost)),
    ...[BOUNDS[fit.bound](`${real(fit.lower)} to ${real(fit.upper)}`), ...perItem].map((line) =>
      html("p", { class: "muted" }, line),
    ),
    html("ol", { class: "shares", "aria-label": "Share of the weight" }, ...shares),
    html("p", { class: "muted note" }, notes),
  ];
}
