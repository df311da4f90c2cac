/** The coreset's panel: its choices, its plot or histogram, and the key to its colours. */

import { ask, curl } from "../api.js";
import { html, refill, series, swatch } from "../dom.js";
import { feed } from "../feed.js";
import { compact, tagLabel, tagText, whole } from "../format.js";
import { KINDS, marksOf } from "../kinds.js";
import { shapesOf } from "../model.js";
import { Axes, HISTOGRAM } from "../plot/axes.js";
import { showHistogram } from "../plot/histogram.js";
import { Scatter } from "../plot/scatter.js";
import { placeCenters, placeMarks } from "../plot/scene.js";
import { choose } from "./choices.js";

// A read after a batch continues from the last one, so it is cheap.
const SHARE_OF_TIME = 0.5;
const SIZES = [20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000];
// The default size keeps a reply within this many numbers, and a plot within this many marks.
const USUAL_NUMBERS = 200_000;
const USUAL_MARKS = 4000;
const LONGEST_EXAMPLE = 12;
const MOST_COLORS = 8;

export class CoresetPanel {
  #state;
  #parts;
  #kind;
  #axes;
  #chosen;
  #marks = [];
  #scatter = null;
  #bars = null;
  /** For each tag, the values that have a colour. They keep it as the stream grows. */
  #colored = new Map();

  /** @param {import("../state.js").State} state @param {import("../dom.js").Parts} parts */
  constructor(state, parts) {
    this.#state = state;
    this.#parts = parts;
    this.#kind = KINDS[state.settings.kind];
    this.#axes = new Axes(state);
    const { choices, defaults } = this.#axes;
    const tags = (state.settings.tags ?? []).map((name) => [`tag:${name}`, name]);
    this.#chosen = {
      x: choose(state, parts.x, "x", choices, defaults[0], { zoom: null }),
      y: choose(state, parts.y, "y", [...choices, [HISTOGRAM, "Histogram"]], defaults[1], { zoom: null }),
      color: choose(state, parts.color, "color", [["plain", "One colour"], ["cluster", "Cluster"], ...tags]),
      size: choose(state, parts.size, "size", ...this.#sizes()),
    };
    parts.legend.textContent = this.#kind.legend;
    feed(state, parts.coreset, {
      question: () => ({ ...state.part(), size: this.size }),
      load: (query, signal) => ask(`${state.path}/coreset`, { query, signal }),
      show: (coreset) => this.#take(coreset),
      share: SHARE_OF_TIME,
    });
    const { data } = state;
    const options = () => ["x", "y", "color", "zoom", "cluster"].map((name) => state.get(name));
    const labels = () => (this.needsClusters ? data.clusters : null);
    state.watch(
      () => [data.coreset, data.model, data.radius, labels(), data.outliers, data.theme, ...options()],
      () => this.#draw(),
    );
    state.closed.addEventListener("abort", () => (this.#scatter ?? this.#bars)?.destroy());
  }

  /** As the service takes it. */
  get size() {
    return this.#chosen.size().replace("all", "");
  }

  get needsClusters() {
    return Boolean(this.#state.get("cluster")) || this.#chosen.color() === "cluster";
  }

  /** @returns {[any[][], number | undefined]} The choices, and the default. */
  #sizes() {
    const { size, set_size: elements = 1, dim } = this.#state.settings;
    // With epsilon the size is the service's to choose, and at least 200.
    const most = size ?? 200;
    const sizes = [...SIZES.filter((each) => each < most), most].filter((each) => each <= Math.max(...SIZES));
    const light = Math.min(this.#kind.size, USUAL_MARKS / elements, USUAL_NUMBERS / (elements * dim));
    const choices = [...sizes.map((each) => [each, whole(each)]), ...(size ? [] : [["all", "all"]])];
    return [choices, sizes.findLast((each) => each <= light)];
  }

  #take(coreset) {
    const parts = this.#parts;
    const { settings, path } = this.#state;
    const shown = coreset?.weights.length ?? 0;
    parts.shown.textContent = coreset ? whole(shown) : "–";
    const ratio = coreset?.exact
      ? "every item, as sent"
      : `1 in ${compact(coreset?.count / shown)}, weighted`;
    parts.ratio.textContent = shown ? ratio : "";
    parts.nothing.hidden = shown > 0;
    parts.plot.inert = !shown;
    if (!shown) {
      const isNew = coreset?.version === 0;
      const row = Array.from({ length: settings.dim }, (_, column) => column + 1);
      const teach = isNew && settings.dim <= LONGEST_EXAMPLE && !settings.levels && !settings.tags;
      const batch = { [this.#kind.key]: [this.#kind.example(row)] };
      parts.why.textContent = isNew ? "No items yet. Post a batch, and it shows here." : "No items to show.";
      parts.command.textContent = teach ? curl("POST", `${path}/batches`, batch) : "";
    }
    this.#marks = coreset ? marksOf(this.#kind, coreset) : [];
    this.#axes.use(this.#marks);
    this.#state.put({ coreset });
  }

  #draw() {
    const marks = this.#marks;
    if (!marks.length) return refill(this.#parts.key);
    const axis = (key) => ({ ...this.#axes.get(key), key });
    const x = axis(this.#chosen.x());
    const isHistogram = this.#chosen.y() === HISTOGRAM;
    this.#useChart(isHistogram);
    const { styleOf, key } = this.#styles();
    refill(
      this.#parts.key,
      ...(isHistogram ? [] : key).map(([tone, label]) => html("li", {}, swatch(tone), label)),
    );
    if (isHistogram) {
      const weights = marks.map((mark) => mark.weight);
      return showHistogram(this.#bars, x.label, [
        { name: "items", tone: "accent", values: marks.map(x.of), weights },
      ]);
    }
    const y = axis(this.#chosen.y());
    const { model, radius, outliers } = this.#state.data;
    const shapes = model ? shapesOf(model.query, this.#state.columns, radius) : [];
    const worst = placeMarks(outliers ? marksOf(this.#kind, outliers) : [], x, y, styleOf);
    this.#scatter.show(x, y, placeMarks(marks, x, y, styleOf), placeCenters(shapes, x, y), worst);
  }

  #useChart(isHistogram) {
    if (isHistogram ? this.#bars : this.#scatter) return;
    (this.#scatter ?? this.#bars)?.destroy();
    this.#bars = isHistogram ? new Chart(this.#parts.plot, { type: "bar", data: { datasets: [] } }) : null;
    this.#scatter = isHistogram ? null : new Scatter(this.#state, this.#parts);
    this.#parts.coreset.classList.toggle("histogram", isHistogram);
  }

  /** Each mark's colour, and the [tone, label] pairs that explain them. */
  #styles() {
    const { clusters, model } = this.#state.data;
    const choice = this.#chosen.color();
    const labels = new Map(
      model && clusters ? clusters.indices.map((index, at) => [index, clusters.labels[at]]) : [],
    );
    const chosen = labels.size ? Number(this.#state.get("cluster")) - 1 : -1;
    const tag = this.#state.settings.tags?.indexOf(choice.slice("tag:".length)) ?? -1;
    const values = choice.startsWith("tag:") ? this.#coloredValues(tag) : [];
    const toneOf = (mark) => {
      const label = labels.get(mark.index);
      if (values.length) {
        const number = values.indexOf(tagText(mark.tags[tag][1]));
        return number < 0 ? "muted" : series(number);
      }
      if (label !== undefined && (choice === "cluster" || label === chosen)) return series(label);
      return this.#state.settings.colored ? series(mark.position) : "accent";
    };
    const styleOf = (mark) => ({
      tone: toneOf(mark),
      faded: chosen >= 0 && labels.get(mark.index) !== chosen,
    });
    const key = values.map((value, number) => [series(number), tagLabel(value)]);
    const hasOthers = values.length && this.#marks.some((mark) => toneOf(mark) === "muted");
    return { styleOf, key: hasOthers ? [...key, ["muted", "others"]] : key };
  }

  /** The heaviest values, in order of name. Those that have a colour keep it. */
  #coloredValues(tag) {
    const weights = new Map();
    for (const { tags, weight } of this.#marks) {
      const text = tagText(tags[tag][1]);
      weights.set(text, (weights.get(text) ?? 0) + weight);
    }
    const known = this.#colored.get(tag) ?? [];
    const kept = known.some((value) => weights.has(value)) ? known : [];
    const others = [...weights.keys()].filter((value) => !kept.includes(value));
    const added = others.sort((a, b) => weights.get(b) - weights.get(a)).slice(0, MOST_COLORS - kept.length);
    this.#colored.set(tag, [...kept, ...added.sort()]);
    return this.#colored.get(tag);
  }
}
