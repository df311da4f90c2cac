/** The list of streams. */

import { ask } from "./api.js";
import { html } from "./dom.js";
import { compact, counted } from "./format.js";
import { KINDS } from "./kinds.js";

const PAGE = 100;
const FEW = 8;

const [list, filter, more] = ["streams", "filter", "more"].map((id) => document.getElementById(id));

export class StreamList {
  names = [];
  #pages = 1;
  #rows = new Map();

  constructor(hurry) {
    filter.oninput = () => this.#filter();
    more.onclick = () => {
      this.#pages += 1;
      hurry();
    };
  }

  async refresh(signal) {
    const captions = new Map();
    let cursor;
    for (let page = 0; page < this.#pages && (!page || cursor); page++) {
      const reply = await ask("v1/streams", { query: { limit: PAGE, cursor }, signal });
      for (const { name, count, settings } of reply.streams)
        captions.set(name, counted(count, KINDS[settings.kind].noun, compact));
      for (const name of reply.damaged ?? []) captions.set(name, "damaged");
      for (const name of reply.unavailable ?? []) captions.set(name, "unavailable");
      cursor = reply.cursor;
    }
    more.hidden = !cursor;
    this.#show(captions);
  }

  mark(current) {
    const link = this.#rows.get(current)?.firstChild;
    if (link?.ariaCurrent) return;
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    link?.setAttribute("aria-current", "page");
    link?.scrollIntoView({ block: "nearest", inline: "center" });
  }

  /** Rows stay in place while the names do, so a refresh takes neither the focus nor a click. */
  #show(captions) {
    const names = [...captions.keys()];
    if (names.join() !== this.names.join()) {
      const row = (name) =>
        html(
          "li",
          {},
          html(
            "a",
            { href: `#/${name}`, title: name },
            html("b", {}, name),
            html("span", { class: "muted" }),
          ),
        );
      this.names = names;
      this.#rows = new Map(names.map((name) => [name, row(name)]));
      list.replaceChildren(...this.#rows.values());
      this.#filter();
    }
    for (const [name, caption] of captions) this.#rows.get(name).querySelector("span").textContent = caption;
  }

  #filter() {
    const text = filter.value.trim().toLowerCase();
    filter.hidden = this.names.length <= FEW && !text;
    for (const [name, row] of this.#rows) row.hidden = !name.toLowerCase().includes(text);
  }
}
