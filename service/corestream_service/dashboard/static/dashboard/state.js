/**
 * The state of a stream's page, in one place. What the user has chosen is in the address, as #/NAME?x=0&y=1,
 * so that a link or a reload shows the same. What several panels need of the service's replies is in `data`.
 */

/** The stream's name and the options in the address. */
export function address() {
  const [, name = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { name, options: new URLSearchParams(query) };
}

export class State {
  /**
   * @type {{
   *   revision: string, summary: any, coreset: any, model: import("./model.js").Model | null,
   *   clusters: any, outliers: any, report: any, radius: number | undefined, theme: number,
   * }} `revision` changes whenever the stream or its window's buckets do.
   */
  data = {
    revision: "",
    summary: null,
    coreset: null,
    model: null,
    clusters: null,
    outliers: null,
    report: null,
    radius: undefined,
    theme: 0,
  };
  /** @type {{inputs: () => unknown[], react: () => void, last: unknown[] | null}[]} */
  #watchers = [];
  #options;
  #closing = new AbortController();
  #pending = false;

  /** @param {string} name @param {any} settings @param {URLSearchParams} options */
  constructor(name, settings, options) {
    this.name = name;
    this.settings = settings;
    this.path = `v1/streams/${encodeURIComponent(name)}`;
    /** @type {string[]} */
    this.columns = settings.columns ?? Array.from({ length: settings.dim }, (_, at) => `column ${at}`);
    this.#options = options;
  }

  /** Aborted when the page of this stream closes. */
  get closed() {
    return this.#closing.signal;
  }

  /** An option, or "" if it is not set. @param {string} name */
  get(name) {
    return this.#options.get(name) ?? "";
  }

  /** @param {string} name */
  all(name) {
    return this.#options.getAll(name);
  }

  /** The range and the filter of the options with this prefix, as the service takes them. */
  part(prefix = "") {
    const time = (name) => (this.settings.window ? this.get(prefix + name) : "");
    return { since: time("since"), until: time("until"), where: this.all(`${prefix}where`) };
  }

  /** Sets options. An empty value removes one. @param {Record<string, unknown>} changed */
  set(changed) {
    for (const [name, values] of Object.entries(changed)) {
      this.#options.delete(name);
      for (const value of [values].flat()) if (value) this.#options.append(name, String(value));
    }
    if (this.closed.aborted) return;
    history.replaceState(null, "", `#/${this.name}${this.#options.size ? "?" : ""}${this.#options}`);
    this.#notify();
  }

  /** @param {Partial<State["data"]>} changed */
  put(changed) {
    Object.assign(this.data, changed);
    this.#notify();
  }

  /**
   * Calls `react` soon, and again whenever one of the `inputs` is no longer the same.
   * @param {() => unknown[]} inputs @param {() => void} react
   */
  watch(inputs, react) {
    this.#watchers.push({ inputs, react, last: null });
    this.#notify();
  }

  close() {
    this.#closing.abort();
  }

  #notify() {
    if (this.#pending) return;
    this.#pending = true;
    queueMicrotask(() => {
      this.#pending = false;
      for (const watcher of this.#watchers) {
        const inputs = watcher.inputs();
        if (this.closed.aborted || watcher.last?.every((each, at) => each === inputs[at])) continue;
        watcher.last = inputs;
        watcher.react();
      }
    });
  }
}
