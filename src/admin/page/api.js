// Calls to the router's admin routes.

const PATIENCE_MS = 4000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @type {(path: string, body?: object) => Promise<unknown>} */
export async function ask(path, body) {
  // A header takes bytes, and fetch throws at any character that is not one.
  const bytes = new TextEncoder().encode(sessionStorage.getItem("kvroute-key") ?? "");
  const key = String.fromCharCode(...bytes);
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: key ? { authorization: `Bearer ${key}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const answer = await reply.json();
  if (!reply.ok) throw new Refusal(reply.status, answer.error.message);
  return answer;
}
