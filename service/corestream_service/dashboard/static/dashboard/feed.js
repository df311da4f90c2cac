/** Keeps one panel's reply current, and marks the panel while it is not. */

import { Problem } from "./api.js";
import { Paced } from "./pace.js";

/**
 * @template Question
 * @typedef {object} Source
 * @property {() => Question | null} question What to ask, as JSON; null while there is nothing to ask.
 * @property {(question: Question, signal: AbortSignal) => Promise<any>} load
 * @property {(reply: any) => void} show Gets null if there is no question, or if it cannot be answered.
 * @property {number} [share] Of the time, for asking again as the stream changes.
 * @property {() => unknown} [version] An answer holds while this is the same. The default is the stream's revision.
 */

/**
 * `panel` is busy from a new question until its answer. Its first alert gets any error. After an error that may
 * pass, the last answer stays and is marked as stale; after a refusal, it goes.
 * @template Question
 * @param {import("./state.js").State} state @param {HTMLElement} panel @param {Source<Question>} source
 */
export function feed(
  state,
  panel,
  { question, load, show, share = 0.1, version = () => state.data.revision },
) {
  const alert = /** @type {HTMLElement} */ (panel.querySelector(":scope > [role=alert]"));
  let answered = null;

  /** @param {string} error */
  function settle(error, isStale = false) {
    const text = isStale ? `Out of date: ${error}` : error;
    if (alert.textContent !== text) alert.textContent = text;
    panel.classList.toggle("stale", isStale);
    panel.ariaBusy = null;
  }

  const paced = new Paced(async (signal) => {
    const asked = question();
    const current = version();
    if (!asked || current === answered) return;
    try {
      show(await load(asked, signal));
      settle("");
      answered = current;
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Problem)) throw error;
      const mayPass = error.passing || error.status >= 500;
      if (!mayPass) {
        show(null);
        answered = current;
      }
      settle(error.message, mayPass);
    }
  }, share);

  function restart() {
    answered = null;
    paced.stop();
    settle("");
    if (!question()) return show(null);
    panel.ariaBusy = "true";
    paced.run();
  }

  state.watch(() => [JSON.stringify(question())], restart);
  state.closed.addEventListener("abort", () => paced.stop());
  return restart;
}
