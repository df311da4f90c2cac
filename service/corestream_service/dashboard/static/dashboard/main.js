/** Chooses what the page shows: the token prompt, the empty state, or the streams. */

import { address } from "./address.js";
import { ask, curl, service, token } from "./api.js";
import { html } from "./dom.js";
import { StreamList } from "./list.js";
import { Paced } from "./pace.js";
import { StreamView } from "./stream.js";

const SHARE_OF_TIME = 0.1;
const SCREENS = ["sign-in", "welcome", "board"];

const byId = (id) => document.getElementById(id);
const paced = new Paced(refresh, SHARE_OF_TIME, failed);
const streams = new StreamList(() => paced.run());
let view = null;

async function refresh(signal) {
  await streams.refresh(signal);
  if (!address().name && streams.names.length) history.replaceState(null, "", `#/${streams.names[0]}`);
  const { name, options } = address();
  if (streams.names.length) {
    show("board");
    streams.mark(name);
    await open(name, options, signal);
  } else {
    close();
    show("welcome");
  }
  report("Live");
}

async function open(name, options, signal) {
  let info;
  try {
    info = await ask(`v1/streams/${encodeURIComponent(name)}`, { signal });
  } catch (error) {
    if (![404, 422, 500].includes(error.status)) throw error;
    close();
    byId("main").append(
      html("section", { class: "card sheet" }, html("h1", {}, name), html("p", {}, error.message)),
    );
    return;
  }
  // Another stream may have taken the name.
  if (view?.name !== name || JSON.stringify(view.settings) !== JSON.stringify(info.settings)) {
    close();
    view = new StreamView(byId("main"), info, options);
    document.title = `${name} · corestream`;
  }
  view.update(info);
}

function close() {
  view?.close();
  view = null;
  byId("main").replaceChildren();
  document.title = "corestream";
}

function show(screen) {
  if (!byId(screen).hidden) return;
  for (const id of SCREENS) byId(id).hidden = id !== screen;
  byId("forget").hidden = !token.get();
  byId("first-commands").textContent = [
    curl("PUT", "v1/streams/first", { columns: ["x", "y"] }),
    curl("POST", "v1/streams/first/batches", {
      points: [
        [0, 0],
        [1, 2],
        [9, 8],
        [10, 10],
      ],
    }),
  ].join("\n\n");
}

function report(text, down = false) {
  const status = byId("status");
  if (status.textContent !== text) status.textContent = status.title = text;
  status.classList.toggle("down", down);
}

function failed(error) {
  if (error.status === 401) signIn(token.get() ? "The service refused that token." : "");
  else report(`Retrying: ${error.message}`, true);
}

function signIn(message) {
  paced.stop();
  token.forget();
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
  paced.run();
};
byId("forget").onclick = () => signIn("");
byId("api").href = new URL("docs", service);
window.onhashchange = () => {
  close();
  paced.run();
};
matchMedia("(prefers-color-scheme: dark)").onchange = () => view?.repaint();
paced.run();
