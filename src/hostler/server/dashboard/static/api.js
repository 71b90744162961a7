// Calls hostler's API. The browser stores only a read-only session, never the token that it was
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
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, body.message ?? `the answer had status ${reply.status}`);
}

export const read = (route, query = {}) =>
  call("GET", `api/v1/${route}?${new URLSearchParams(query)}`, stored(SESSION_KEY));

export async function signIn(secret) {
  if (!/^[!-~]+$/.test(secret)) throw new Refusal(401, "");
  store(SESSION_KEY, (await call("POST", "dashboard/sign-in", secret)).pass);
}

export const signedIn = () => stored(SESSION_KEY) !== null;
export const signOut = () => store(SESSION_KEY, null);
