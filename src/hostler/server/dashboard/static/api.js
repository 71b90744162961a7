// Calls hostler's API. The browser stores only a session, never the token that it was
// traded for. See server/auth/sessions.py.

const SESSION_KEY = `hostler pass ${location.pathname}`;
const REQUEST_TIMEOUT = 15_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// If the browser refuses localStorage, values are held here for as long as the page is open.
const memory = new Map();
export function stored(name) {
  try {
    return localStorage.getItem(name);
  } catch {
    return memory.get(name) ?? null;
  }
}
export function store(name, value) {
  memory.set(name, value);
  try {
    if (value === null) localStorage.removeItem(name);
    else localStorage.setItem(name, value);
  } catch {}
}

async function call(method, path, secret) {
  const headers = { Authorization: `Bearer ${secret}` };
  const reply = await fetch(path, { method, headers, signal: AbortSignal.timeout(REQUEST_TIMEOUT) });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, body.message ?? `the answer had status ${reply.status}`);
}

const get = (route, query) => call("GET", `api/v1/${route}?${new URLSearchParams(query)}`, stored(SESSION_KEY));

// Returns a route's answer, and the seconds of CPU that hostler says it took.
export async function read(route, query) {
  const reply = await get(route, query);
  return [await reply.json(), (reply.headers.get("Server-Timing")?.match(/cpu;dur=(\d+)/)?.[1] ?? 0) / 1000];
}

export const post = async (route) => (await call("POST", `api/v1/${route}`, stored(SESSION_KEY))).json();

// Saves a route's answer as a file. A plain link would not carry the session.
export async function download(route, query, name) {
  const href = URL.createObjectURL(await (await get(route, query)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), REQUEST_TIMEOUT);
}

export async function signIn(secret) {
  if (!/^[!-~]+$/.test(secret)) throw new Refusal(401, "");
  store(SESSION_KEY, (await (await call("POST", "dashboard/sign-in", secret)).json()).pass);
}

export const signedIn = () => stored(SESSION_KEY) !== null;
export const signOut = () => store(SESSION_KEY, null);
