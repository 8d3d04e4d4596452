// The list of recent requests. Rows are kept and changed in place, so that one can stay open.

import { ask } from "./api.js";
import { describeReason, explain, HOLDS } from "./explanation.js";
import { address, duration, find, make, placeChildren, setText, share, words } from "./view.js";

/**
 * @import { Decision } from "./explanation.js"
 * @typedef {{decision: Decision, element: HTMLElement}} Row
 */

const REQUESTS_SHOWN = 20;

// Clients may repeat an id. The router works a request's time out anew for each reply.
const TIME_SLACK_S = 0.05;

/** @type {Row[]} */
let rows = [];

let drawnSearch = "";
let latestRefresh = 0;

/** @type {(decision: Decision) => string} */
function describeServers({ attempts, engine, provider }) {
  if (!engine) return provider ?? "–";
  const prefill = attempts.findLast((one) => one.role === "prefill" && one.sent_s !== null)?.engine;
  return (prefill && prefill !== engine ? [prefill, engine] : [engine]).map(address).join(" → ");
}

/** @type {(decision: Decision) => HTMLElement[]} */
function summarise(decision) {
  const causes = decision.prompt_tokens_by_cause;
  const total = Object.values(causes ?? {}).reduce((sum, tokens) => sum + tokens, 0);
  const tone = { success: "good", open: "accent", client_closed: "wary" }[decision.outcome] ??
    "bad";
  const outcome = decision.outcome === "non_retryable_error" ? "refused" : words(decision.outcome);
  const waiting = decision.waits_for && (decision.waits_for in HOLDS ? "held" : "queued");
  const moved = decision.moves > 0 ? ", moved" : "";

  return [
    make("span", "quiet", new Date(1000 * decision.time).toLocaleTimeString("en-GB")),
    make("span", "minor", decision.request_id),
    make("span", "minor", decision.model ?? "–"),
    make("span", "wraps", describeServers(decision)),
    make("span", "lesser wraps", describeReason(decision)),
    make("span", "number lesser", share(causes && causes.cached / total)),
    make("span", "number lesser", duration(decision.first_token_s)),
    make("span", `${tone} wraps`, `${decision.status ?? ""} ${waiting ?? outcome}${moved}`),
  ];
}

/** @type {(row: Row, decision: Decision) => Row} */
function updateRow(row, decision) {
  const [summary, explanation] = row.element.children;
  const cells = summarise(decision);
  const headings = [...find(".request-row.heading").children];
  const label = cells.map((cell, index) => `${headings[index].textContent} ${cell.textContent}`);
  if (summary.ariaLabel !== label.join(", ")) summary.replaceChildren(...cells);
  summary.ariaLabel = label.join(", ");

  const fresh = explain(decision);
  if (fresh.textContent !== explanation.textContent) explanation.replaceWith(fresh);
  row.decision = decision;
  return row;
}

/** @type {(decision: Decision) => Row} */
const emptyRow = (decision) => ({
  decision,
  element: make("details", "", make("summary", "request-row"), make("div", "")),
});

/** @type {(one: Decision, other: Decision) => boolean} */
const isSame = (one, other) =>
  one.request_id === other.request_id && Math.abs(one.time - other.time) < TIME_SLACK_S;

/** @type {(member: "id" | "id_prefix", text: string) => Promise<Decision[]>} */
async function askForDecisions(member, text) {
  const query = `limit=${REQUESTS_SHOWN}&${member}=${encodeURIComponent(text.toWellFormed())}`;
  return /** @type {{decisions: Decision[]}} */ (await ask(`decisions?${query}`)).decisions;
}

/**
 * A whole id comes first, however many longer ids begin with it.
 * @type {(text: string) => Promise<Decision[]>}
 */
async function search(text) {
  const exact = text ? await askForDecisions("id", text) : [];
  const longer = (await askForDecisions("id_prefix", text)).filter((one) =>
    one.request_id !== text
  );
  return [...exact, ...longer].slice(0, REQUESTS_SHOWN);
}

/** @type {(old: Decision, recent: Decision[]) => Promise<Decision>} */
async function catchUp(old, recent) {
  if (old.outcome !== "open") return old;
  const matches = (/** @type {Decision} */ one) => isSame(one, old);
  return recent.find(matches) ?? (await askForDecisions("id", old.request_id)).find(matches) ??
    { ...old, outcome: "no_longer_known", waits_for: null };
}

export async function refreshRequests() {
  const number = ++latestRefresh;
  const text = find("#request-filter").value.trim();
  const recent = await search(text);
  if (number !== latestRefresh) return;

  // Rows must not move under someone who is reading or about to choose one.
  const isHeld = text === drawnSearch &&
    find("#requests :is(details[open], summary:focus-visible, details:hover)");
  setText(find("#request-note"), isHeld ? "the list is paused while you look" : "");
  if (isHeld) {
    await Promise.all(rows.map(async (row) => updateRow(row, await catchUp(row.decision, recent))));
    return;
  }

  const unused = new Set(rows);
  rows = recent.map((decision) => {
    const row = [...unused].find((one) => isSame(one.decision, decision)) ?? emptyRow(decision);
    unused.delete(row);
    return updateRow(row, decision);
  });
  drawnSearch = text;
  placeChildren(find("#requests"), rows.map((row) => row.element));

  const absence = text
    ? `No recent request has an id that starts with “${text}”. ` +
      "--recent-decisions sets how many the router keeps."
    : "None yet.";
  setText(find("#no-requests"), rows.length > 0 ? "" : absence);
}
