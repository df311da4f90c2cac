/**
 * Which model is on show. It changes only when the user fits, opens or clears one, or has asked for refits.
 *
 * The option `model` names a saved one. For any other, the address has the request and what it was fitted to,
 * and the tab's storage has the model itself, so that a reload shows the very same.
 */

import { ask, Problem } from "../api.js";
import { offer } from "../dom.js";
import { counted, described, moment } from "../format.js";
import { KINDS } from "../kinds.js";
import { centersOf, renumbered, TYPES, typeOf } from "../model.js";
import { Paced } from "../pace.js";

const SHARE_OF_TIME = 0.05;
const FIT_SECONDS = 600;
// Matching clusters takes k² steps.
const MOST_RENUMBERED = 300;
const REQUEST = ["fit", "k", "covariance", "standardize"];
const FITTED_TO = ["fit_since", "fit_until", "fit_where"];

export class Fitting {
  #state;
  #parts;
  #form;
  /** The options of the fit that is being tried, or null. */
  #wanted = null;
  #fittedAt = "";
  #paced = new Paced((signal) => this.#refresh(signal), SHARE_OF_TIME);

  /** @param {import("../state.js").State} state @param {import("../dom.js").Parts} parts */
  constructor(state, parts) {
    this.#state = state;
    this.#parts = parts;
    this.#form = parts.fitting.elements;
    const offered = KINDS[state.settings.kind].models;
    const { fit, k, covariance, standardize, follow } = this.#form;
    offer(
      fit,
      offered.map((key) => [key, TYPES[key].label]),
      state.get("fit"),
    );
    k.value = state.get("k") || Math.min(state.settings.k, 100);
    covariance.value = state.get("covariance") || "full";
    standardize.checked = Boolean(state.get("standardize"));
    follow.checked = Boolean(state.get("follow"));
    fit.onchange = () => {
      parts.covariance.hidden = fit.value !== "gmm";
    };
    fit.onchange();
    follow.onchange = () => state.set({ follow: follow.checked && 1 });
    parts.fitting.onsubmit = (event) => {
      event.preventDefault();
      this.#want(this.#chosen(state.part()));
    };
    parts.clear.onclick = () => this.#clear();
    state.closed.addEventListener("abort", () => this.#paced.stop());
    this.#restore(offered);
  }

  /** Shows a saved model. @param {string} name */
  open(name) {
    this.#want({ model: name });
  }

  #restore(offered) {
    const state = this.#state;
    const type = state.get("fit");
    this.#hint();
    if (state.get("model")) return this.open(state.get("model"));
    if (!type) return;
    if (!offered.includes(type) || !this.#parts.fitting.checkValidity()) {
      const reason = offered.includes(type)
        ? `k is "${state.get("k")}"`
        : `this stream takes ${offered.join(", ")}`;
      this.#parts["fit-error"].textContent = `The link's fit of ${type} cannot be made: ${reason}.`;
      return;
    }
    const kept = JSON.parse(sessionStorage.getItem(this.#storageKey) ?? "null");
    if (kept && kept.fitted === state.get("fitted")) {
      this.#show(kept.model);
      this.#paced.run();
    } else {
      // A link that a page wrote says what was fitted. One that was typed means the range that it shows.
      this.#want({
        ...this.#chosen(state.part(state.get("fitted") ? "fit_" : "")),
        isAgain: state.get("fitted"),
      });
    }
  }

  get #storageKey() {
    return `corestream model of ${this.#state.name}`;
  }

  #chosen(part) {
    const { fit, k, covariance, standardize } = this.#form;
    const options = {
      fit: fit.value,
      k: k.value.replaceAll(" ", ""),
      covariance: fit.value === "gmm" && covariance.value !== "full" && covariance.value,
      standardize: standardize.checked && 1,
    };
    return { options, part };
  }

  #want(wanted) {
    this.#wanted = wanted;
    this.#parts["fit-error"].textContent = "";
    this.#hint();
    this.#paced.run();
  }

  #clear() {
    this.#wanted = null;
    this.#paced.stop();
    this.#parts["fit-error"].textContent = "";
    this.#remember({ cluster: null });
    this.#show(null);
    this.#form.fit.focus();
  }

  /** Sets these options of the model, and removes its others. */
  #remember(options) {
    const all = [...REQUEST, ...FITTED_TO, "fitted", "model", "refit_since", "refit_until"];
    this.#state.set({ ...Object.fromEntries(all.map((name) => [name, null])), ...options });
  }

  async #refresh(signal) {
    const state = this.#state;
    const { revision, model } = state.data;
    const follows = state.get("follow") && model && !model.name && revision !== this.#fittedAt;
    const wanted = this.#wanted ?? (follows && this.#again());
    if (!wanted || wanted.wasEmptyAt === revision) return;
    try {
      await (wanted.model ? this.#load(wanted.model, signal) : this.#fit(wanted, signal));
      this.#parts["fit-error"].textContent = "";
      this.#wanted = null;
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Problem)) throw error;
      // An empty stream (409) can be fitted once it has items. Other refusals would only repeat.
      if (error.status === 409) wanted.wasEmptyAt = revision;
      else if (!error.passing) this.#wanted = null;
      this.#parts["fit-error"].textContent = error.message;
    }
    this.#fittedAt = revision;
    this.#hint();
  }

  /** A refit is of the range that the model was asked for, whatever the page shows now. */
  #again() {
    const state = this.#state;
    const options = Object.fromEntries(REQUEST.map((name) => [name, state.get(name)]));
    return { options, part: { ...state.part("refit_"), where: state.all("fit_where") }, isRefit: true };
  }

  async #fit({ options, part, isAgain = false, isRefit = false }, signal) {
    const state = this.#state;
    const [min, max] = options.k.split("-").map(Number);
    const body = {
      ...TYPES[options.fit].request,
      k: max ? { min, max } : min,
      covariance_type: options.covariance || undefined,
      standardize: Boolean(options.standardize),
    };
    const reply = await ask(`${state.path}/fit`, { query: part, body, signal, seconds: FIT_SECONDS });
    const earlier = state.data.model?.query;
    const k = centersOf(reply.model).length;
    const query = earlier && k <= MOST_RENUMBERED ? renumbered(reply.model, earlier) : reply.model;
    const [since, until] = [reply.since, reply.until].map((time) => time && Date.parse(time) / 1000);
    const fittedTo = { since, until, where: part.where };
    const chosenK = max ? ` (the best of ${min} to ${max})` : "";
    const what = `${typeOf(query).label} with k = ${k}${chosenK}${options.standardize ? ", standardised" : ""}`;
    const items = `${counted(reply.count, "item")} ${described(fittedTo)}`.trim();
    const origin = `${what}, fitted${isAgain ? " again, as the link asks," : ""} to ${items}.`;
    const model = { query, origin, notes: reply.notes, part: fittedTo };
    const fitted = String(Date.now());
    // The range as it was asked for, such as the last hour, is what refits follow.
    const asked = isAgain ? state.part("refit_") : part;
    const ranges = { fit_since: since, fit_until: until, refit_since: asked.since, refit_until: asked.until };
    const kept = isRefit || isAgain ? {} : { cluster: null };
    this.#remember({ ...options, ...ranges, fit_where: part.where, fitted, ...kept });
    this.#show(model);
    try {
      sessionStorage.setItem(this.#storageKey, JSON.stringify({ fitted, model }));
    } catch {
      // It is too large for the storage. A reload then fits again, and says so.
    }
  }

  async #load(name, signal) {
    const { path } = this.#state;
    const query = await ask(`${path}/models/${encodeURIComponent(name)}`, { signal });
    const info = (await ask(`${path}/models`, { signal })).models.find((each) => each.name === name) ?? {};
    const where = Object.entries(info.where ?? {}).flatMap(([tag, values]) =>
      values.map((each) => `${tag}:${each}`),
    );
    const part = { since: info.since, until: info.until, where };
    const items = `${counted(info.count, "item")} ${described(part)}`.trim();
    const origin = `${typeOf(query).label} "${name}", saved at ${moment(info.saved_at)} for ${items}.`;
    this.#remember({ model: name });
    this.#show({ query, origin, notes: [], part, name });
  }

  /** @param {import("../model.js").Model | null} model */
  #show(model) {
    this.#state.put({ model });
    this.#hint();
  }

  #hint() {
    const { model } = this.#state.data;
    const parts = this.#parts;
    const isWaiting = this.#wanted && !parts["fit-error"].textContent;
    const idle = model?.origin ?? "A fit describes all the items on show, and is drawn over the coreset.";
    parts["fit-hint"].textContent = isWaiting ? (this.#wanted.model ? "Opening…" : "Fitting…") : idle;
    parts.clear.hidden = !model && !this.#wanted;
  }
}
