// Polls the router, and draws its totals and the state of the connection.

import { ask, Refusal } from "./api.js";
import { drawBatches } from "./batches.js";
import { drawCharts } from "./charts.js";
import { drawDrainNotices, watchDrainButtons } from "./drains.js";
import { drawEngines } from "./engines.js";
import { HOLDS } from "./explanation.js";
import { refreshRequests } from "./requests.js";
import { drawTenants } from "./tenants.js";
import { count, drawBars, duration, find, setText, words } from "./view.js";

/**
 * @import { Batches } from "./batches.js"
 * @import { Engine } from "./engines.js"
 * @import { Tenant } from "./tenants.js"
 * @typedef {{role?: string, algorithm: string, decision: string, reason: string,
 *   value: number}} Tally
 * @typedef {{version: string, policy: string, started: number, uptime_s: number,
 *   prefill_policy: string | null, decode_policy: string | null,
 *   follows_cache: boolean, tracks_cache: boolean,
 *   shutting_down: boolean, in_flight: number, queued: number, held: number,
 *   holds: {model: string, reason: string, value: number}[],
 *   successes: number, failures: number,
 *   first_token_s: {bounds: number[], counts: number[], sum: number},
 *   prompt_tokens: {cause: string, value: number}[],
 *   decisions: Tally[], leg_decisions: Tally[],
 *   tenants: Tenant[], tenant_count: number,
 *   batches: Batches | null, engines: Engine[]}} Status
 */

const POLL_MS = 1000;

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

/**
 * A split fleet's legs are counted a second time, by their policies' reasons, which say more.
 * @param {Status} status
 */
function listReasons(status) {
  const legs = ["prefill", "decode"];
  const rows = [
    ...status.decisions.filter((row) => !legs.includes(row.reason)),
    ...status.leg_decisions,
  ];
  return rows.toSorted((one, other) => other.value - one.value).map((row) => ({
    name: row.role ? `${row.role}: ${words(row.reason)}` : words(row.reason),
    note: `${row.algorithm}, ${row.decision}`,
    tone: { primary: "accent", fallback: "wary" }[row.decision] ?? "bad",
    value: row.value,
  }));
}

/** @param {Status} status */
function drawTotals(status) {
  find("#summary").textContent = [
    status.version,
    status.prefill_policy
      ? `prefill by ${status.prefill_policy}, decode by ${status.decode_policy}`
      : status.policy,
    `up ${duration(status.uptime_s)}`,
    `${count(status.in_flight)} in flight`,
    `${count(status.queued)} queued`,
    ...status.holds.map(({ model, reason, value }) =>
      `${count(value)} held ${HOLDS[reason]} (${model})`
    ),
  ].join(" · ");

  const causes = CAUSES.map((row) => ({
    ...row,
    ...(row.cause === "busy" && !status.follows_cache ? PASSED_OVER : {}),
    value: status.prompt_tokens.find((total) => total.cause === row.cause)?.value ?? 0,
  })).filter((row) => row.value > 0 || (status.tracks_cache && row.cause !== "unexplained"));
  const advice = status.tracks_cache ? "" : " Under this policy, see --explain-misses.";
  drawBars(find("#causes"), causes, `None yet.${advice}`);

  drawBars(find("#reasons"), listReasons(status), "None yet.");
}

/** @type {(text: string, tone: string, trouble: string) => void} */
function showConnection(text, tone, trouble) {
  const connection = find("#connection");
  connection.className = `dot ${tone}`;
  setText(connection, text);

  const banner = find("#trouble");
  banner.hidden = !trouble;
  setText(banner, trouble);
  find("main").classList.toggle("stale", tone === "bad");
  find("#unlock").hidden = text !== "Locked";
}

let lastHeard = "";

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

let latestRefresh = 0;

async function refresh() {
  const number = ++latestRefresh;
  try {
    const status = /** @type {Status} */ (await ask("status"));
    await refreshRequests();
    if (number !== latestRefresh) return; // A slow reply must not undo a newer one on the page.

    drawDrainNotices(status);
    drawCharts(status);
    drawTotals(status);
    drawTenants(status.tenants, status.tenant_count);
    drawBatches(status.batches);
    drawEngines(status.engines, status.tracks_cache);
    find("main").hidden = false;
    lastHeard = new Date().toLocaleTimeString("en-GB");
    if (status.shutting_down) showConnection("Shutting down", "wary", "");
    else showConnection("Live", "good", "");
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

find("#request-filter").addEventListener("input", () => refreshRequests().catch(showFailure));
find("#engine-filter").addEventListener("input", refresh);
watchDrainButtons(refresh);
poll();
