/** The page of one stream. */

import { remember } from "./address.js";
import { changes, curl, request } from "./api.js";
import { Axes } from "./axes.js";
import { html, offer } from "./dom.js";
import { Drift } from "./drift.js";
import { bytes, compact, counted, duration, moment, real, whole } from "./format.js";
import { KINDS, marksOf } from "./kinds.js";
import { ModelPanel } from "./models.js";
import { Paced } from "./pace.js";
import { Plot } from "./plot.js";
import { TimeRange } from "./range.js";
import { Rate } from "./rate.js";
import { drawTree } from "./tree.js";

// A new coreset is a reduce on the service, on the cores that ingest uses.
const SHARE_OF_TIME = 0.1;
const SIZES = [20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000];
// The default size keeps a reply within this many numbers, and a plot within this many marks.
const [USUAL_NUMBERS, USUAL_MARKS] = [200_000, 4000];
const LONGEST_EXAMPLE = 12;

export class StreamView {
  /** Changes whenever the items in the chosen range do. */
  state = "";
  #marks = null;
  #paced = new Paced(
    (signal) => this.#refresh(signal),
    SHARE_OF_TIME,
    (error) => this.#failed(error),
  );

  constructor(container, { name, settings }, options) {
    container.replaceChildren(document.getElementById("stream").content.cloneNode(true));
    const found = [...container.querySelectorAll("[data-part]")];
    const parts = (this.parts = Object.fromEntries(found.map((element) => [element.dataset.part, element])));
    Object.assign(this, { name, settings, path: `v1/streams/${name}`, kind: KINDS[settings.kind] });
    this.axes = new Axes(settings);
    this.plot = new Plot(parts);
    this.rate = new Rate(parts);
    this.range = new TimeRange(parts, settings, options, () => this.#rangeChanged());
    this.drift = new Drift(parts, this.path, settings, (from, to) => this.range.fix(from, to));
    [this.summaries, this.coresets] = [changes(`${this.path}/summary`), changes(`${this.path}/coreset`)];

    parts.name.textContent = name;
    parts.settings.textContent = described(this.kind, settings);
    parts.legend.textContent = `${this.kind.legend} Drag to zoom.`;
    parts.download.onclick = () => this.#download();
    this.#offerChoices(options);
    this.models = new ModelPanel(this, this.kind, settings, options);
    this.#paced.run();
  }

  /** Takes the stream's totals, which are cheap enough to ask for every second. */
  update(info) {
    this.rate.record(info.count);
    if (!this.settings.window) this.#showTotals(info);
  }

  draw() {
    if (!this.#marks?.length) return;
    const [x, y] = [this.parts.x, this.parts.y].map((select) => this.axes.get(select.value));
    this.plot.show(this.#marks, x, y, this.models.shapes, this.settings.colored);
  }

  /** For a new theme, as a canvas does not follow the style sheet. */
  repaint() {
    this.draw();
    this.drift.show();
  }

  close() {
    this.#paced.stop();
    this.models.stop();
    this.plot.destroy();
    this.drift.destroy();
  }

  #offerChoices(options) {
    const { parts, settings, axes } = this;
    const choose = (name, choices, fallback, then) => {
      offer(parts[name], choices, options[name], fallback);
      parts[name].onchange = () => {
        remember({ [name]: parts[name].value });
        then();
      };
    };
    const turn = () => {
      this.plot.zoomTo(null);
      this.draw();
    };
    choose("x", axes.choices, axes.defaults[0], turn);
    choose("y", axes.choices, axes.defaults[1], turn);

    // With epsilon the size is the service's to choose, and at least 200.
    const most = settings.size ?? 200;
    const sizes = [...SIZES.filter((size) => size < most), most].filter((size) => size <= SIZES.at(-1));
    const elements = settings.set_size ?? 1;
    const light = Math.min(this.kind.size, USUAL_MARKS / elements, USUAL_NUMBERS / (elements * settings.dim));
    const choices = [...sizes.map((size) => [size, whole(size)]), ...(settings.size ? [] : [["", "all"]])];
    choose(
      "size",
      choices,
      sizes.findLast((size) => size <= light),
      () => this.#paced.run(),
    );
  }

  #rangeChanged() {
    this.state = "";
    this.#paced.run();
    this.models.hurry();
  }

  async #refresh(signal) {
    const { parts } = this;
    const range = this.range.query;
    const summary = await this.summaries(range, signal);
    if (summary) this.#showSummary(summary);
    const coreset = await this.coresets({ ...range, size: parts.size.value }, signal);
    if (coreset) this.#showCoreset(coreset);
    parts.error.textContent = "";
  }

  #failed(error) {
    // The bar at the top reports a service that is away.
    this.parts.error.textContent = error.passing ? "" : error.message;
  }

  #showTotals({ count, total_weight: weight, version }) {
    const { parts } = this;
    parts.count.textContent = whole(count);
    parts.weight.textContent =
      weight === count ? `version ${whole(version)}` : `total weight ${real(weight)}`;
  }

  #showSummary(summary) {
    const { parts } = this;
    const sum = (field) => summary.nodes.reduce((total, node) => total + node[field], 0);
    this.state = summary.tag;
    if (this.settings.window) {
      parts.count.textContent = whole(summary.count);
      parts.weight.textContent = `${moment(summary.since)} to ${moment(summary.until)}`;
      this.drift.shade(summary, !Object.values(this.range.query).some(Boolean));
    }
    parts.stored.textContent = bytes(sum("bytes"));
    parts.retained.textContent = `${counted(sum("items"), "item", compact)} in ${counted(summary.nodes.length, "node")}`;
    drawTree(parts.tree, parts["tree-caption"], summary.nodes);
  }

  #showCoreset(coreset) {
    const { parts, kind, settings } = this;
    const shown = coreset.weights.length;
    parts.shown.textContent = whole(shown);
    parts.ratio.textContent = !shown
      ? ""
      : coreset.exact
        ? "every item, as sent"
        : `1 in ${compact(coreset.count / shown)}, weighted`;
    parts.nothing.hidden = shown > 0;
    parts.legend.hidden = !shown;
    if (!shown) {
      const row = Array.from({ length: settings.dim }, (_, column) => column + 1);
      const teach = !coreset.version && settings.dim <= LONGEST_EXAMPLE && !settings.levels && !settings.tags;
      parts.why.textContent = coreset.version
        ? "No items to show."
        : "No items yet. Post a batch, and it shows here.";
      parts.command.textContent = teach
        ? curl("POST", `${this.path}/batches`, { [kind.key]: [kind.example(row)] })
        : "";
    }
    this.#marks = marksOf(kind, coreset);
    this.axes.use(this.#marks);
    this.draw();
  }

  async #download() {
    const {
      download: button,
      format: { value: format },
    } = this.parts;
    button.disabled = true;
    try {
      const response = await request(`${this.path}/coreset`, { query: { ...this.range.query, format } });
      const href = URL.createObjectURL(await response.blob());
      html("a", { href, download: `${this.name}.${format}` }).click();
      URL.revokeObjectURL(href);
    } catch (error) {
      alert(`The download failed: ${error.message}`);
    } finally {
      button.disabled = false;
    }
  }
}

function described(kind, settings) {
  const { dim, method, size, epsilon, window } = settings;
  return [
    `${settings.colored ? "coloured " : ""}${kind.noun}s`,
    counted(dim, "column"),
    `method ${method}`,
    size ? `size ${whole(size)}` : `epsilon ${epsilon}`,
    ...(window ? [`${counted(window.keep_buckets, "bucket")} of ${duration(window.bucket_seconds)}`] : []),
  ].join(" · ");
}
