// The browser keeps a read-only pass, and never the token that it was traded for.

const PASS = `hostler pass ${location.pathname}`;
const PATIENCE = 15_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// A browser may be set to refuse storage; what is kept then lasts as long as the page.
const memory = new Map();
export function kept(name) {
  try {
    return localStorage.getItem(name);
  } catch {
    return memory.get(name) ?? null;
  }
}
export function keep(name, value) {
  memory.set(name, value);
  try {
    if (value === null) localStorage.removeItem(name);
    else localStorage.setItem(name, value);
  } catch {}
}

async function call(method, path, secret) {
  const headers = { Authorization: `Bearer ${secret}` };
  const reply = await fetch(path, { method, headers, signal: AbortSignal.timeout(PATIENCE) });
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, body.message ?? `the answer had status ${reply.status}`);
}

export const read = (route, query = {}) =>
  call("GET", `api/v1/${route}?${new URLSearchParams(query)}`, kept(PASS));

export async function signIn(secret) {
  if (!/^[!-~]+$/.test(secret)) throw new Refusal(401, "");
  keep(PASS, (await call("POST", "dashboard/sign-in", secret)).pass);
}

export const signedIn = () => kept(PASS) !== null;
export const signOut = () => keep(PASS, null);
