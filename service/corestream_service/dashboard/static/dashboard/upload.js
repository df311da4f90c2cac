/** Making a stream from a table that is dropped on the page, or chosen. */

import { ask, Problem, request } from "./api.js";
import { attempt, byId, html, partsOf } from "./dom.js";
import { counted } from "./format.js";

const UPLOAD_SECONDS = 600;
const MEDIA_TYPES = {
  parquet: "application/vnd.apache.parquet",
  pq: "application/vnd.apache.parquet",
  arrow: "application/vnd.apache.arrow.stream",
  feather: "application/vnd.apache.arrow.stream",
  ndjson: "application/x-ndjson",
  jsonl: "application/x-ndjson",
};
// A table with more columns than this gets them all, with no box for each.
const MOST_BOXES = 64;

const dialog = byId("upload");
const form = dialog.querySelector("form");
const parts = partsOf(dialog);

/** @param {() => boolean} mayWrite */
export function offerUploads(mayWrite) {
  const chooser = byId("file");
  byId("choose-file").onclick = () => chooser.click();
  chooser.onchange = () => {
    if (chooser.files.length) propose(chooser.files[0], true);
    chooser.value = "";
  };
  // Otherwise the browser would leave the page to show the file.
  document.ondragover = (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault();
  document.ondrop = (event) => {
    const file = event.dataTransfer?.files[0];
    if (!file) return;
    event.preventDefault();
    propose(file, mayWrite());
  };
  parts.cancel.onclick = () => dialog.close();
}

/** @param {File} file @param {boolean} mayWrite */
function propose(file, mayWrite) {
  const [, stem, ending = ""] = file.name.match(/^(.*?)(?:\.([^.]*))?$/s) ?? [];
  const body = new Blob([file], { type: MEDIA_TYPES[ending.toLowerCase()] ?? "text/csv" });
  parts.title.textContent = `A new stream from ${file.name}`;
  form.elements.stream.value = stem.replace(/[^A-Za-z0-9._-]+/g, "-").slice(0, 128);
  parts.columns.replaceChildren();
  parts.tagging.hidden = true;
  parts.make.disabled = true;
  if (!dialog.open) dialog.showModal();
  attempt(parts.error, async () => {
    if (!mayWrite) throw new Error("This token can only read, so it cannot make a stream.");
    const preview = await ask("v1/preview", { body, seconds: UPLOAD_SECONDS }).catch(suggestPush);
    const { columns = [], dim } = preview.settings;
    const hasBoxes = columns.length > 0 && columns.length <= MOST_BOXES;
    const box = (group, checked) => (value) =>
      html(
        "label",
        {},
        Object.assign(html("input", { type: "checkbox", name: group, value }), { checked }),
        value,
      );
    parts.columns.replaceChildren(
      ...(hasBoxes ? columns.map(box("column", true)) : [counted(dim ?? columns.length, "column")]),
    );
    parts.tags.replaceChildren(...preview.other_columns.map(box("tag", false)));
    parts.tagging.hidden = !preview.other_columns.length;
    parts.make.disabled = false;
    form.onsubmit = async (event) => {
      event.preventDefault();
      parts.make.disabled = true;
      const chosen = new FormData(form);
      const shape = hasBoxes ? { columns: chosen.getAll("column") } : preview.settings;
      await attempt(parts.error, () => makeStream(chosen, shape, body));
      parts.make.disabled = false;
    };
  });
}

/** A file that is refused leaves no stream behind. @param {FormData} chosen */
async function makeStream(chosen, shape, body) {
  const name = String(chosen.get("stream"));
  const path = `v1/streams/${name}`;
  const tags = chosen.getAll("tag");
  const kind = chosen.get("gaps") === "keep" ? "incomplete_points" : "points";
  const settings = { ...shape, kind, tags: tags.length ? tags : undefined };
  const { tag } = await create(path, settings);
  try {
    const query = { skip_bad_rows: chosen.get("gaps") === "skip" };
    await ask(`${path}/batches`, { body, query, seconds: UPLOAD_SECONDS });
  } catch (error) {
    // Only while it is still empty: the batch may have been stored although its reply was lost.
    await ask(path, { method: "DELETE", headers: { "If-Match": tag } }).catch(() => {});
    const hasGap = error instanceof Problem && error.code === "missing_value";
    if (hasGap)
      throw new Error(`${error.message.split(";")[0]}. Choose what to do with rows that have empty cells.`);
    suggestPush(error);
  }
  dialog.close();
  location.hash = `#/${name}`;
}

/** Makes the stream, and gives the ETag of its empty state. */
async function create(path, settings) {
  try {
    await ask(path, { method: "PUT", body: settings, headers: { "If-None-Match": "*" } });
  } catch (error) {
    throw error instanceof Problem && error.status === 412
      ? new Error("A stream has that name already.")
      : error;
  }
  return request(path, {});
}

/** @returns {never} */
function suggestPush(error) {
  if (error.status !== 413) throw error;
  throw new Error(`${error.message}. The command "corestream push" takes a file of any size.`);
}
