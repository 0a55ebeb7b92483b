// Asks the ResourceManager. The session goes in a header and never in a cookie, so no other site can use it.

export class Refused extends Error {
  constructor(/** @type {number} */ status, /** @type {string} */ message) {
    super(message);
    this.status = status;
  }
}

/** @returns {{user: string, pass: string} | null} */
export function session() {
  return JSON.parse(localStorage.getItem("session") ?? "null");
}

/** Exchanges a link's pass, or a token, for a session. */
export async function signIn(/** @type {string} */ secret) {
  localStorage.setItem("session", JSON.stringify(await send("POST", "/ui/session", secret)));
}

export function signOut() {
  localStorage.removeItem("session");
}

export function get(/** @type {string} */ route) {
  return send("GET", `/ui/${route}`, session()?.pass);
}

export function kill(/** @type {string} */ id) {
  return send("PUT", `/ws/v1/cluster/apps/${id}/state`, session()?.pass, { state: "KILLED" });
}

/**
 * @param {string} method
 * @param {string} path
 * @param {string | undefined} secret
 * @param {object} [body]
 * @returns {Promise<any>}
 */
async function send(method, path, secret, body) {
  const headers = { Authorization: `Bearer ${secret}` };
  const signal = AbortSignal.timeout(30_000);
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
  if (response.ok) return response.json();
  const told = await response.json().catch(() => null);
  throw new Refused(response.status, told?.RemoteException?.message ?? response.statusText);
}
