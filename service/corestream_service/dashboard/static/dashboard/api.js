/** Requests to the service, and the token that they carry. */

const base = document.querySelector("meta[name=service]")?.getAttribute("content") ?? "./";
export const service = new URL(base, location.href);

const TOKEN_KEY = `corestream token for ${service}`;
// A first read may wait for its code to be compiled.
const USUAL_SECONDS = 60;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY),
  /** @param {string} value @param {boolean} remember */
  set: (value, remember) => (remember ? localStorage : sessionStorage).setItem(TOKEN_KEY, value),
  forget() {
    sessionStorage.removeItem(TOKEN_KEY);
    localStorage.removeItem(TOKEN_KEY);
  },
};

export class Problem extends Error {
  /** @param {number} status 0 if there was no reply. @param {string} detail */
  constructor(status, detail, code = "") {
    super(detail);
    this.status = status;
    this.code = code;
  }

  /** Whether the same request may well succeed later. */
  get passing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

/**
 * @typedef {object} Options
 * @property {string} [method] GET, or POST if there is a body.
 * @property {Record<string, unknown>} [query] A list repeats its name, and an empty value is left out.
 * @property {unknown} [body] A Blob with its media type, or a value for JSON.
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {number} [seconds] How long the whole reply may take.
 */

const asJson = (value) => (value ? new Blob([JSON.stringify(value)], { type: "application/json" }) : null);

/** The reply's content and its ETag. @param {string} path @param {Options} options */
export async function request(path, { method, query = {}, body, headers, signal, seconds = USUAL_SECONDS }) {
  const url = new URL(path, service);
  for (const [name, values] of Object.entries(query))
    for (const value of [values].flat()) if (value) url.searchParams.append(name, String(value));
  const timeout = AbortSignal.timeout(1000 * seconds);
  let response;
  let content;
  try {
    response = await fetch(url, {
      method: method ?? (body ? "POST" : "GET"),
      body: body instanceof Blob ? body : asJson(body),
      headers: { ...(token.get() && { Authorization: `Bearer ${token.get()}` }), ...headers },
      signal: AbortSignal.any(signal ? [signal, timeout] : [timeout]),
      cache: "no-store",
    });
    content = await response.blob();
  } catch {
    signal?.throwIfAborted();
    const reason = timeout.aborted ? `has not answered for ${seconds} s` : "cannot be reached";
    throw new Problem(0, `the service ${reason}`);
  }
  if (response.ok) return { content, tag: response.headers.get("ETag") ?? "" };
  if (content.type !== "application/problem+json")
    throw new Problem(response.status, `HTTP ${response.status}`);
  const { detail, code } = await parsed(content);
  throw new Problem(response.status, detail, code);
}

/** Integers beyond 2^53 among ids and tags stay text, as a double would change their digits. @param {Blob} content */
export async function parsed(content) {
  const text = await content.text();
  const exact = (_, value, context) => (/^-?\d{16,}$/.test(context?.source) ? context.source : value);
  return JSON.parse(text || "null", /[[,:]-?\d{16,}[\],}]/.test(text) ? exact : undefined);
}

/** A JSON reply. @param {string} path @param {Options} options @returns {Promise<any>} */
export async function ask(path, options = {}) {
  const reply = await parsed((await request(path, options)).content);
  options.signal?.throwIfAborted();
  return reply;
}

/** A command that a user can paste. It names the token's variable, never the token. */
export function curl(method, path, body) {
  const authorization = token.get() ? `  -H "Authorization: Bearer $CORESTREAM_TOKEN" \\\n` : "";
  const content = `  -H 'Content-Type: application/json' \\\n  -d '${JSON.stringify(body)}'`;
  return `curl -X ${method} ${new URL(path, service)} \\\n${authorization}${content}`;
}
