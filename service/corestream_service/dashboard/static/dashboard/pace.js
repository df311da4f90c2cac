/** Repeating a request without taking the service away from ingest. */

const SHORTEST_ROUND_MS = 400;
const LONGEST_REST_MS = 60_000;

export class Paced {
  #task;
  #share;
  #round = new AbortController();

  /**
   * Runs `task` again and again, for about `share` of the time, and never in a hidden tab.
   * A busy service answers slowly, and so is asked less often. The task deals with its own errors.
   * @param {(signal: AbortSignal) => Promise<void>} task @param {number} share
   */
  constructor(task, share) {
    this.#task = task;
    this.#share = share;
  }

  /** Starts a round now. One that is under way is abandoned. */
  async run() {
    this.stop();
    this.#round = new AbortController();
    const { signal } = this.#round;
    // The first round is slow for reasons that do not return: the page is built, and code may be compiled.
    let restPerWork = 0;
    while (!signal.aborted) {
      if (document.hidden) {
        await new Promise((wake) =>
          document.addEventListener("visibilitychange", wake, { once: true, signal }),
        );
        continue;
      }
      const started = performance.now();
      await this.#task(signal);
      const work = performance.now() - started;
      const rest = Math.min(Math.max(work * restPerWork, SHORTEST_ROUND_MS - work), LONGEST_REST_MS);
      restPerWork = 1 / this.#share - 1;
      await new Promise((wake) => setTimeout(wake, rest));
    }
  }

  stop() {
    this.#round.abort();
  }
}
