/** Repeating a request without taking the service away from ingest. */

const SHORTEST_REST_MS = 1000;
const LONGEST_REST_MS = 60_000;

export class Paced {
  #task;
  #share;
  #onError;
  #round = new AbortController();

  /**
   * Runs `task(signal)` again and again, for about `share` of the time, and never in a hidden tab.
   * A busy service answers slowly, and so is asked less often.
   */
  constructor(task, share, onError) {
    [this.#task, this.#share, this.#onError] = [task, share, onError];
  }

  /** Starts a round now. One that is under way is abandoned. */
  async run() {
    this.stop();
    const { signal } = (this.#round = new AbortController());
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
      try {
        await this.#task(signal);
      } catch (error) {
        if (!signal.aborted) this.#onError(error);
      }
      const rest = (performance.now() - started) * restPerWork;
      restPerWork = 1 / this.#share - 1;
      await new Promise((wake) =>
        setTimeout(wake, Math.min(Math.max(rest, SHORTEST_REST_MS), LONGEST_REST_MS)),
      );
    }
  }

  stop() {
    this.#round.abort();
  }
}
