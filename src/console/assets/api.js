// The JSON API, and the session's token.

const STORED = "viewgate-session";

export const session = {
  get token() {
    return localStorage.getItem(STORED);
  },
  // What /api/status last said.
  status: null,
};

class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(method, path, body) {
  const headers = session.token ? { Authorization: `Bearer ${session.token}` } : {};
  if (body) headers["Content-Type"] = "application/json";
  const request = { method, headers, body: body && JSON.stringify(body), credentials: "same-origin" };
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw new Failure(0, "The console does not answer.");
  });
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Failure(response.status, answer?.message ?? `It answered ${response.status}.`);
  return answer;
}

// A template tag: each value becomes one segment of the path, whatever it holds.
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export function withQuery(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== ""));
  return given.size ? `${path}?${given}` : path;
}

export const get = (path, query) => call("GET", withQuery(path, query));

export async function post(path, body = {}) {
  const answer = await call("POST", path, body);
  dispatchEvent(new Event("acted"));
  return answer;
}

export async function signIn(secret) {
  localStorage.setItem(STORED, (await call("POST", "session", { secret })).token);
}

export function forget() {
  localStorage.removeItem(STORED);
  session.status = null;
}

export const signOut = () => call("DELETE", "session").finally(forget);
