// Recent requests, each of which opens to its explanation.

import { address, count, duration, find, make, share, words } from "./view.js";

/** @type {Record<string, string>} */
const HOLDS = {
  objective: "to meet the objectives",
  cache_room: "until a cache had room",
  turn: "until an engine could start it",
  idle_time: "until an engine was idle",
};

/**
 * @typedef {{url: string, chosen: boolean, cached_tokens: number | null, source: string | null,
 *   in_flight: number, backlog_tokens: number | null, cost: number | null,
 *   failure_charge_requests?: number, failure_charge_tokens?: number}} Candidate
 * @typedef {{role: string, engine: string | null, algorithm: string, decision: string,
 *   reason: string, candidate_count: number, candidates: Candidate[],
 *   left_out: {url: string, why: string}[], left_out_counts: Record<string, number>,
 *   sent_s: number | null, ended_s: number | null, status: number | null,
 *   failure: string | null, move_cause?: string, continued_after_tokens?: number}} Attempt
 * @typedef {{request_id: string, time: number, route: string, model: string | null,
 *   engine: string | null, provider: string | null, reason: string | null,
 *   waits_for: string | null, queued_s: number, held_s: number, held_for: string | null,
 *   outcome: string, status: number | null, moves: number, not_moved: string | null,
 *   first_token_s: number | null, duration_s: number | null,
 *   predicted_prompt_tokens: number | null, predicted_cached_tokens: number | null,
 *   reported_prompt_tokens: number | null, reported_cached_tokens: number | null,
 *   prompt_tokens_by_cause: Record<string, number> | null, attempts: Attempt[]}} Decision
 */

/** @type {Record<string, string>} */
const LEGS = { whole: "Attempt", prefill: "Prefill attempt", decode: "Decode attempt" };

/** @type {(tag: string, cells: string[]) => HTMLElement} */
function candidateRow(tag, cells) {
  return make("tr", "", ...cells.map((text, index) => make(tag, index > 1 ? "number" : "", text)));
}

/** @type {(attempt: Attempt) => HTMLElement} */
function candidateTable(attempt) {
  const titles = ["Candidate", "Known from", "Cached tokens", "In flight", "Backlog", "Cost"];
  const rows = attempt.candidates.map((candidate) =>
    candidateRow("td", [
      address(candidate.url) + (candidate.chosen ? " (chosen)" : ""),
      words(candidate.source ?? "–"),
      count(candidate.cached_tokens),
      count(candidate.in_flight),
      count(candidate.backlog_tokens),
      duration(candidate.cost),
    ])
  );
  return make("div", "scrolls", make("table", "", candidateRow("th", titles), ...rows));
}

/** @type {(attempt: Attempt) => string} */
function describeResult(attempt) {
  if (attempt.sent_s === null) return "Not sent";
  const silence = attempt.ended_s === null ? "still open" : "no answer";
  const answer = attempt.failure ?? (attempt.status ? `status ${attempt.status}` : silence);
  return `Sent after ${duration(attempt.sent_s)}: ${answer}`;
}

/** @type {(attempt: Attempt, index: number, all: Attempt[]) => HTMLElement[]} */
function explainAttempt(attempt, index, all) {
  const number = all.slice(0, index + 1).filter((one) => one.role === attempt.role).length;
  const title = `${LEGS[attempt.role]} ${number}`;
  const counts = Object.entries(attempt.left_out_counts).filter(([why]) => why !== "other_role");
  const leftOut = counts.map(([why, total]) => {
    const urls = attempt.left_out.filter((one) => one.why === why).map((one) => address(one.url));
    return make("p", "quiet", `${count(total)} left out, ${words(why)}. ${urls.join(", ")}`);
  });
  if (!attempt.engine) return [make("h3", "", `${title}: no engine could take it`), ...leftOut];

  const how = `${attempt.algorithm}, ${attempt.decision}, ${words(attempt.reason)}`;
  const among = `, among ${attempt.candidate_count}. ${describeResult(attempt)}.`;
  const charges = attempt.candidates.filter((one) => one.failure_charge_tokens).map((one) =>
    `${address(one.url)} has failed lately, so its cost includes a charge of ` +
    `${count(one.failure_charge_requests ?? 0)} requests and ` +
    `${count(one.failure_charge_tokens ?? 0)} backlog tokens on top of the load shown.`
  );
  const move = `It took over the ${attempt.move_cause} stream after ` +
    `${count(attempt.continued_after_tokens ?? 0)} tokens.`;
  return [
    make("h3", "", `${title}: ${how}`, make("small", "", among)),
    ...(attempt.move_cause ? [make("p", "", move)] : []),
    candidateTable(attempt),
    ...charges.map((text) => make("p", "quiet", text)),
    ...leftOut,
  ];
}

/** @type {(decision: Decision) => HTMLElement} */
function explain(decision) {
  /** @type {(cached: number | null, total: number | null) => string} */
  const part = (cached, total) => cached === null ? "not" : `${count(cached)} of ${count(total)}`;
  const predicted = part(decision.predicted_cached_tokens, decision.predicted_prompt_tokens);
  const reported = part(decision.reported_cached_tokens, decision.reported_prompt_tokens);
  const causes = Object.entries(decision.prompt_tokens_by_cause ?? {})
    .filter(([, tokens]) => tokens > 0)
    .map(([cause, tokens]) => `${count(tokens)} ${cause}`);

  return make(
    "div",
    "explanation",
    make(
      "p",
      "quiet",
      make("bdi", "", decision.request_id),
      " · ",
      make("bdi", "", decision.model ?? "no model"),
      ` · ${decision.route} · ${words(decision.outcome)} · ${duration(decision.duration_s)}`,
    ),
    make(
      "p",
      "",
      [
        `Cached tokens: ${predicted} predicted, ${reported} reported by the engine.`,
        causes.length > 0 ? `By cause: ${causes.join(", ")}.` : "",
        decision.first_token_s ? `First token after ${duration(decision.first_token_s)}.` : "",
        decision.queued_s > 0 ? `Queued for ${duration(decision.queued_s)}.` : "",
        decision.held_for
          ? `Held for ${duration(decision.held_s)} ${HOLDS[decision.held_for]}.`
          : "",
        decision.not_moved ? `The stream could not move: ${words(decision.not_moved)}.` : "",
      ].join(" "),
    ),
    ...decision.attempts.flatMap(explainAttempt),
  );
}

/** @type {(decision: Decision) => string} */
function describeServers({ attempts, engine, provider }) {
  if (!engine) return provider ?? "–";
  const prefill = attempts.findLast((one) => one.role === "prefill" && one.sent_s !== null)?.engine;
  return (prefill && prefill !== engine ? [prefill, engine] : [engine]).map(address).join(" → ");
}

/** @type {(decision: Decision) => HTMLElement} */
function requestRow(decision) {
  const causes = decision.prompt_tokens_by_cause;
  const total = Object.values(causes ?? {}).reduce((sum, tokens) => sum + tokens, 0);
  const tone = { success: "good", open: "accent", client_closed: "wary" }[decision.outcome] ??
    "bad";
  const outcome = decision.outcome === "non_retryable_error" ? "refused" : words(decision.outcome);
  const waiting = decision.waits_for && (decision.waits_for in HOLDS ? "held" : "queued");
  const moved = decision.moves > 0 ? ", moved" : "";

  const summary = make(
    "summary",
    "request-row",
    make("span", "quiet", new Date(1000 * decision.time).toLocaleTimeString("en-GB")),
    make("span", "minor", decision.request_id),
    make("span", "minor", decision.model ?? "–"),
    make("span", "", describeServers(decision)),
    make("span", "lesser", words(decision.reason ?? "–")),
    make("span", "number lesser", share(causes && causes.cached / total)),
    make("span", "number lesser", duration(decision.first_token_s)),
    make("span", tone, `${decision.status ?? ""} ${waiting ?? outcome}${moved}`),
  );
  return make("details", "", summary, explain(decision));
}

/** @param {Decision[]} decisions */
export function drawRequests(decisions) {
  // Rows must not move under someone who is reading or about to choose one.
  const isHeld = find("#requests :is(details[open], summary:focus-visible, details:hover)");
  find("#request-note").textContent = isHeld ? "paused while you look" : "";
  if (isHeld) return;

  const rows = decisions.map(requestRow);
  find("#requests").replaceChildren(...(rows.length > 0 ? rows : [make("p", "quiet", "None.")]));
}
