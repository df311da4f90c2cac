/** The list of streams, and its search. */

import { ask } from "./api.js";
import { byId, html } from "./dom.js";
import { compact, counted } from "./format.js";
import { KINDS } from "./kinds.js";

const PAGE = 100;
const FEW = 8;

const [list, search, more] = ["streams", "search", "more"].map(byId);

export class StreamList {
  /** @type {string[]} */
  names = [];
  #pages = 1;
  #rows = new Map();
  #marked = "";

  /** @param {() => void} hurry Has `refresh` called now. */
  constructor(hurry) {
    search.oninput = () => {
      this.#pages = 1;
      hurry();
    };
    more.onclick = () => {
      this.#pages += 1;
      hurry();
    };
  }

  /** Whether the service has no stream at all. */
  get isEmpty() {
    return !this.names.length && !search.value.trim();
  }

  /** @param {AbortSignal} signal @param {number} seconds */
  async refresh(signal, seconds) {
    const captions = new Map();
    let cursor;
    for (let page = 0; page < this.#pages && (!page || cursor); page++) {
      const query = { limit: PAGE, cursor, search: search.value.trim() };
      const reply = await ask("v1/streams", { query, signal, seconds });
      for (const { name, count, settings } of reply.streams)
        captions.set(name, counted(count, KINDS[settings.kind].noun, compact));
      for (const name of reply.damaged ?? []) captions.set(name, "damaged");
      for (const name of reply.unavailable ?? []) captions.set(name, "unavailable");
      cursor = reply.cursor;
    }
    more.hidden = !cursor;
    this.#show(captions);
  }

  /** The list scrolls to a stream when that is opened, and not again. @param {string} current */
  mark(current) {
    for (const [name, row] of this.#rows) row.firstChild.ariaCurrent = name === current ? "page" : null;
    if (current !== this.#marked)
      this.#rows.get(current)?.scrollIntoView({ block: "nearest", inline: "center" });
    this.#marked = current;
  }

  /** Rows that stay are not touched, so a new stream takes neither the focus nor a click. */
  #show(captions) {
    this.names = [...captions.keys()];
    for (const [name, row] of this.#rows) {
      if (captions.has(name)) continue;
      row.remove();
      this.#rows.delete(name);
    }
    let next = null;
    for (const name of this.names.toReversed()) {
      if (!this.#rows.has(name)) this.#rows.set(name, list.insertBefore(newRow(name), next));
      next = this.#rows.get(name);
      next.querySelector("span").textContent = captions.get(name);
    }
    search.hidden = this.names.length <= FEW && !search.value && document.activeElement !== search;
    byId("unmatched").textContent = this.names.length ? "" : "No name has that text.";
  }
}

/** A click on the open stream does nothing, as it would drop the options of the view. @param {string} name */
function newRow(name) {
  const click = (event) => event.currentTarget.ariaCurrent && event.preventDefault();
  const link = html(
    "a",
    { href: `#/${name}`, title: name, click },
    html("b", {}, name),
    html("span", { class: "muted" }),
  );
  return html("li", {}, link);
}
