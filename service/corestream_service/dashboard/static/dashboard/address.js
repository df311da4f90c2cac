/** The view in the URL, as #/NAME?x=0&y=1, so that a link or a reload shows the same. */

export function address() {
  const [name, query] = location.hash.slice(2).split("?");
  return { name, options: Object.fromEntries(new URLSearchParams(query)) };
}

/** Sets options of the current stream. An empty value removes one. */
export function remember(changed) {
  const { name, options } = address();
  const query = new URLSearchParams(Object.entries({ ...options, ...changed }).filter(([, value]) => value));
  history.replaceState(null, "", `#/${name}${query.size ? "?" : ""}${query}`);
}
