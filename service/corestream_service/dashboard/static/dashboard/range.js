/** The part of a stream's window that is on show: all of it, the latest stretch, or two fixed times. */

import { remember } from "./address.js";
import { offer } from "./dom.js";
import { duration, moment } from "./format.js";

const LATEST_SECONDS = [10, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400];

export class TimeRange {
  #select;
  #choices;
  #changed;

  constructor(parts, { window }, { since = "", until = "" }, changed) {
    const { bucket_seconds: bucket, keep_buckets: buckets } = window ?? {};
    const latest = LATEST_SECONDS.filter((seconds) => seconds >= bucket && seconds < bucket * buckets);
    const named = latest.map((seconds) => [`-${seconds}s `, `Last ${duration(seconds).replace(/^1 /, "")}`]);
    [this.#select, this.#choices, this.#changed] = [parts.range, [[" ", "Whole window"], ...named], changed];
    parts.window.hidden = !window;
    parts.range.onchange = () => this.#chosen();
    this.#offer(...(window ? [since, until] : ["", ""]));
  }

  /** As the service takes it. */
  get query() {
    const [since, until] = this.#select.value.split(" ");
    return { since, until };
  }

  /** In milliseconds since 1970. */
  fix(from, to) {
    this.#offer(String(from / 1000), String(to / 1000));
    this.#chosen();
  }

  #offer(since, until) {
    const value = `${since} ${until}`;
    const known = this.#choices.some(([each]) => each === value);
    const label = (time, open) => (Number(time) > 0 ? moment(1000 * time) : time || open);
    const other = known ? [] : [[value, `${label(since, "start")} to ${label(until, "now")}`]];
    offer(this.#select, [...this.#choices, ...other], value);
  }

  #chosen() {
    remember(this.query);
    this.#changed();
  }
}
