// Polls the router, and passes on what the operator asks of it.

import { drawCharts } from "./charts.js";
import { drawEngines } from "./engines.js";
import { drawRequests } from "./requests.js";
import { count, drawBars, duration, find, words } from "./view.js";

/**
 * @import { Engine } from "./engines.js"
 * @import { Decision } from "./requests.js"
 * @typedef {{version: string, policy: string, started: number, uptime_s: number,
 *   follows_cache: boolean, tracks_cache: boolean,
 *   shutting_down: boolean, in_flight: number, queued: number, held: number,
 *   holds: {model: string, reason: string, value: number}[],
 *   successes: number, failures: number,
 *   first_token_s: {bounds: number[], counts: number[], sum: number},
 *   prompt_tokens: {cause: string, value: number}[],
 *   decisions: {algorithm: string, decision: string, reason: string, value: number}[],
 *   engines: Engine[]}} Status
 */

const POLL_MS = 1000;
const PATIENCE_MS = 4000;
const REQUESTS_SHOWN = 20;

const CAUSES = [
  { cause: "cached", name: "From cache", note: "", tone: "good" },
  { cause: "unseen", name: "Never seen", note: "share more prefix", tone: "accent" },
  { cause: "busy", name: "Holder was busy", note: "add engines", tone: "wary" },
  { cause: "evicted", name: "Evicted", note: "add cache", tone: "other" },
  { cause: "lost", name: "Lost with an engine", note: "restarts, drains", tone: "bad" },
  { cause: "unexplained", name: "Not from cache", note: "see --explain-misses", tone: "quiet" },
];

// A policy that ignores the caches passes holders over whether or not they are busy.
const PASSED_OVER = { name: "On another engine", note: "try least_delay" };

class Refusal extends Error {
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
async function ask(path, body) {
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

/** @returns {Promise<Decision[]>} */
async function askForRequests() {
  const id = find("#request-filter").value.trim();
  try {
    if (id) return [/** @type {Decision} */ (await ask(`decisions/${encodeURIComponent(id)}`))];
    const list = await ask(`decisions?limit=${REQUESTS_SHOWN}`);
    return /** @type {{decisions: Decision[]}} */ (list).decisions;
  } catch (error) {
    if (error instanceof Refusal && error.status === 404) return [];
    throw error;
  }
}

/** @param {Status} status */
function drawTotals(status) {
  find("#summary").textContent = [
    status.version,
    status.policy,
    `up ${duration(status.uptime_s)}`,
    `${count(status.in_flight)} in flight`,
    `${count(status.queued)} queued`,
    ...status.holds.map(({ model, reason, value }) =>
      `${count(value)} of ${model} held for ${words(reason)}`
    ),
  ].join(" · ");

  const causes = CAUSES.map((row) => ({
    ...row,
    ...(row.cause === "busy" && !status.follows_cache ? PASSED_OVER : {}),
    value: status.prompt_tokens.find((total) => total.cause === row.cause)?.value ?? 0,
  })).filter((row) => row.value > 0 || (status.tracks_cache && row.cause !== "unexplained"));
  const advice = status.tracks_cache ? "" : " Under this policy, see --explain-misses.";
  drawBars(find("#causes"), causes, `None yet.${advice}`);

  const reasons = status.decisions.toSorted((one, other) => other.value - one.value).map((row) => ({
    name: words(row.reason),
    note: `${row.algorithm}, ${row.decision}`,
    tone: { primary: "accent", fallback: "wary" }[row.decision] ?? "bad",
    value: row.value,
  }));
  drawBars(find("#reasons"), reasons, "None yet.");
}

/** @type {(text: string, tone: string, trouble: string) => void} */
function showConnection(text, tone, trouble) {
  const connection = find("#connection");
  connection.className = `dot ${tone}`;
  if (connection.textContent !== text) connection.textContent = text;

  const banner = find("#trouble");
  banner.hidden = !trouble;
  if (banner.textContent !== trouble) banner.textContent = trouble;
  find("main").classList.toggle("stale", tone === "bad");
  find("#unlock").hidden = text !== "Locked";
}

let lastHeard = "";
let actionTrouble = "";

/** @param {unknown} error */
function showFailure(error) {
  if (!(error instanceof Refusal)) {
    const since = lastHeard && ` What you see is from ${lastHeard}.`;
    showConnection("Unreachable", "bad", `The router is unreachable. Still trying.${since}`);
  } else if (error.status === 401) {
    showConnection("Locked", "bad", sessionStorage.getItem("kvroute-key") ? "Wrong key." : "");
  } else {
    showConnection("Refused", "bad", error.message);
  }
}

async function refresh() {
  try {
    const status = /** @type {Status} */ (await ask("status"));
    drawRequests(await askForRequests());
    drawCharts(status);
    drawTotals(status);
    drawEngines(status.engines, status.tracks_cache);
    find("main").hidden = false;
    lastHeard = new Date().toLocaleTimeString("en-GB");
    if (status.shutting_down) showConnection("Shutting down", "wary", actionTrouble);
    else showConnection("Live", "good", actionTrouble);
  } catch (error) {
    showFailure(error);
  }
}

// Each refusal counts as an error in the router's metrics, so a locked page waits for its key.
async function poll() {
  if (!document.hidden && find("#unlock").hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

find("#unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("kvroute-key", find("#key").value.trim());
  find("#key").value = "";
  refresh();
});

// An open row would keep the list as it is.
find("#request-filter").addEventListener("input", () => find("#requests").replaceChildren());

find("#engines").addEventListener("click", async (event) => {
  const { action, url } = /** @type {HTMLElement} */ (event.target).dataset;
  if (!action) return;
  try {
    await ask(action, { url });
    actionTrouble = "";
  } catch (error) {
    actionTrouble = `Could not ${action} ${url}: ${/** @type {Error} */ (error).message}`;
  }
  refresh();
});

poll();
