/** Requests to the service, and the token that they carry. */

export const service = new URL(document.querySelector("meta[name=service]").content, location.href);

const TOKEN_KEY = `corestream token for ${service}`;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY),
  set: (value, remember) => (remember ? localStorage : sessionStorage).setItem(TOKEN_KEY, value),
  forget: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(TOKEN_KEY)),
};

export class Problem extends Error {
  /** The status is 0 if there was no reply. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** Whether the same request may well succeed later. */
  get passing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

/** The response, or null if `tag` is still the ETag. A request with a body is a POST. */
export async function request(path, { query = {}, body, tag, signal } = {}) {
  const url = new URL(path, service);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const headers = {
    ...(token.get() && { Authorization: `Bearer ${token.get()}` }),
    ...(tag && { "If-None-Match": tag }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const options = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal };
  const response = await fetch(url, { ...options, cache: "no-store" }).catch(() => {
    signal?.throwIfAborted();
    throw new Problem(0, "the service cannot be reached");
  });
  if (response.status === 304) return null;
  if (response.ok) return response;
  const own = response.headers.get("Content-Type") === "application/problem+json";
  throw new Problem(response.status, own ? (await response.json()).detail : `HTTP ${response.status}`);
}

/** A JSON reply. Integer ids beyond 2^53 stay text, as a double would change their digits. */
export async function json(response) {
  const text = await response.text();
  const exact = (key, value, { source } = {}) => (/^-?\d{16,}$/.test(source) ? source : value);
  return JSON.parse(text, /"ids":.*\d{16}/.test(text) ? exact : undefined);
}

export const ask = async (path, options) => json(await request(path, options));

/** A function that gives the reply to a GET with its `tag`, or null while that is the same as last time. */
export function changes(path) {
  let last = {};
  return async (query, signal) => {
    const asked = JSON.stringify(query);
    const response = await request(path, { query, signal, tag: last.asked === asked && last.tag });
    const reply = response && { ...(await json(response)), tag: response.headers.get("ETag") };
    if (reply) last = { asked, tag: reply.tag };
    return reply;
  };
}

/** A command that a user can paste. It names the token's variable, never the token. */
export function curl(method, path, body) {
  const authorization = token.get() ? `  -H "Authorization: Bearer $CORESTREAM_TOKEN" \\\n` : "";
  const content = `  -H 'Content-Type: application/json' \\\n  -d '${JSON.stringify(body)}'`;
  return `curl -X ${method} ${new URL(path, service)} \\\n${authorization}${content}`;
}
