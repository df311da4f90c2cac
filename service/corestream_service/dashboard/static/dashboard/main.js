/** Chooses what the page shows: the token prompt, the empty state, or the streams. */

import { ask, curl, Problem, parsed, request, service, token } from "./api.js";
import { byId, html } from "./dom.js";
import { StreamList } from "./list.js";
import { Paced } from "./pace.js";
import { address } from "./state.js";
import { StreamView } from "./stream.js";
import { offerUploads } from "./upload.js";

// The list and a stream's totals are look-ups, so a service that takes this long over them has hung.
const HUNG_SECONDS = 5;
const SCREENS = ["sign-in", "welcome", "board"];

const listing = new Paced((signal) => guarded("list", refreshList, signal), 0.1);
const watching = new Paced((signal) => guarded("stream", refreshStream, signal), 0.5);
const streams = new StreamList(() => listing.run());
/** What each of the two has last failed with. */
const failures = new Map();
/** @type {StreamView | null} */
let view = null;
/** @type {boolean | null} */
let mayWrite = null;

/** @param {AbortSignal} signal */
async function refreshList(signal) {
  mayWrite ??= (await ask("v1/access", { signal, seconds: HUNG_SECONDS })).may_write;
  document.body.classList.toggle("may-write", Boolean(mayWrite));
  await streams.refresh(signal, HUNG_SECONDS);
  const wasEmpty = !byId("welcome").hidden;
  if (streams.isEmpty) close();
  show(streams.isEmpty ? "welcome" : "board");
  const { name } = address();
  if (streams.names.length && (!name || (wasEmpty && !streams.names.includes(name)))) {
    history.replaceState(null, "", `#/${streams.names[0]}`);
    watching.run();
  }
  streams.mark(address().name);
}

/** @param {AbortSignal} signal */
async function refreshStream(signal) {
  const { name, options } = address();
  if (!name || !byId("welcome").hidden) return;
  let reply;
  try {
    reply = await request(`v1/streams/${encodeURIComponent(name)}`, { signal, seconds: HUNG_SECONDS });
  } catch (error) {
    if (!(error instanceof Problem && [404, 422].includes(error.status))) throw error;
    close();
    byId("main").append(
      html("section", { class: "card sheet" }, html("h1", {}, name), html("p", {}, error.message)),
    );
    return;
  }
  const info = await parsed(reply.content);
  signal.throwIfAborted();
  // Another stream may have taken the name.
  if (view?.state.name !== name || JSON.stringify(view.state.settings) !== JSON.stringify(info.settings)) {
    close();
    show("board");
    view = new StreamView(byId("main"), info, options, reply.tag);
    document.title = `${name} · corestream`;
  }
  view.rate.record(info.count);
  view.state.put({ revision: reply.tag });
}

/** Runs a refresh, and says in the bar whether the service answers. @param {AbortSignal} signal */
async function guarded(name, refresh, signal) {
  try {
    await refresh(signal);
    failures.delete(name);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Problem)) throw error;
    if (error.status === 401) return signIn(token.get() ? "The service refused that token." : "");
    failures.set(name, error.message);
    view?.rate.forget();
  }
  // Once a stream is open, its frequent look-ups tell soonest that the service is back.
  const failure = failures.get("stream") ?? (view ? undefined : failures.get("list"));
  if (mayWrite !== null || failure) report(failure ? `Out of date: ${failure}` : "Live", Boolean(failure));
}

function close() {
  view?.state.close();
  view = null;
  byId("main").replaceChildren();
  document.title = "corestream";
}

/** @param {string} screen */
function show(screen) {
  if (!byId(screen).hidden) return;
  for (const id of SCREENS) byId(id).hidden = id !== screen;
  byId("forget").hidden = !token.get();
  const points = [0, 1, 9, 10].map((x) => [x, x + (x % 2)]);
  byId("first-commands").textContent = [
    curl("PUT", "v1/streams/first", { columns: ["x", "y"] }),
    curl("POST", "v1/streams/first/batches", { points }),
  ].join("\n\n");
  byId("first-push").textContent = `corestream push trips trips.csv --url ${service}`;
}

function report(text, isDown = false) {
  const status = byId("status");
  if (status.textContent !== text) Object.assign(status, { textContent: text, title: text });
  document.body.classList.toggle("down", isDown);
}

function start() {
  listing.run();
  watching.run();
}

/** @param {string} message */
function signIn(message) {
  listing.stop();
  watching.stop();
  token.forget();
  mayWrite = null;
  document.body.classList.remove("may-write");
  close();
  report("");
  show("sign-in");
  byId("refused").textContent = message;
  byId("sign-in").elements.token.focus();
}

byId("sign-in").onsubmit = (event) => {
  const fields = event.target.elements;
  event.preventDefault();
  token.set(fields.token.value.trim(), fields.remember.checked);
  fields.token.value = "";
  start();
};
byId("forget").onclick = () => signIn("");
byId("api").href = new URL("docs", service);
window.onhashchange = () => {
  close();
  byId("welcome").hidden = true;
  start();
};
matchMedia("(prefers-color-scheme: dark)").onchange = () =>
  view?.state.put({ theme: view.state.data.theme + 1 });
offerUploads(() => Boolean(mayWrite));
start();
