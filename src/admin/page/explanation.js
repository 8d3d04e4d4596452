// Why one request went where it did.

import { address, count, duration, labelCells, make, rough, words } from "./view.js";

/** @type {Record<string, string>} */
export const HOLDS = {
  objective: "to meet the objectives",
  cache_room: "for room in a cache",
  turn: "for a turn at busy engines",
  idle_time: "for an idle engine",
};

/**
 * @typedef {{url: string, chosen: boolean, cached_tokens: number | null, source: string | null,
 *   in_flight: number, backlog_tokens: number | null, cost: number | null,
 *   failure_charge_requests?: number, failure_charge_tokens?: number}} Candidate
 * @typedef {{role: string, engine: string | null, algorithm: string, decision: string,
 *   reason: string, policy_reason: string | null, candidate_count: number, candidates: Candidate[],
 *   left_out: {url: string, why: string}[], left_out_counts: Record<string, number>,
 *   sent_s: number | null, ended_s: number | null, status: number | null,
 *   failure: string | null, move_cause?: string, continued_after_tokens?: number}} Attempt
 * @typedef {{request_id: string, time: number, route: string, model: string | null,
 *   tenant?: string, engine: string | null, provider: string | null, reason: string | null,
 *   policy_reason: string | null, model_route: string | null, model_chosen_by: string | null,
 *   waits_for: string | null, queued_s: number, held_s: number, held_for: string | null,
 *   outcome: string, status: number | null, moves: number, not_moved: string | null,
 *   first_token_s: number | null, duration_s: number | null,
 *   predicted_prompt_tokens: number | null, predicted_cached_tokens: number | null,
 *   reported_prompt_tokens: number | null, reported_cached_tokens: number | null,
 *   prompt_tokens_by_cause: Record<string, number> | null, attempts: Attempt[]}} Decision
 */

/** @type {Record<string, string>} */
const LEGS = { whole: "Attempt", prefill: "Prefill attempt", decode: "Decode attempt" };

/** @type {Record<string, string>} */
const MODEL_CHOICES = {
  weight: "by weight",
  stored_response: "because the request follows a stored response",
  requested_engine: "because the request named an engine",
  no_engine: "because an earlier choice had no engine",
  overload: "because an earlier choice was overloaded",
};

const SCORE_NOTE = "The lowest score wins. A score weighs the waiting that the request would " +
  "cause, for itself and for others on that engine. It is not a forecast of latency. " +
  "Backlog is the prompt tokens that the engine has yet to prefill.";

/** @type {(decision: {reason: string | null, policy_reason: string | null}) => string} */
export function describeReason({ reason, policy_reason }) {
  const isSame = !policy_reason || policy_reason === reason;
  return words(isSame ? reason ?? "–" : `${reason}: ${policy_reason}`);
}

/** @type {(tag: string, cells: string[]) => HTMLElement} */
function candidateRow(tag, cells) {
  const classes = ["name", ""];
  return make("tr", "", ...cells.map((text, index) => make(tag, classes[index] ?? "number", text)));
}

/** @type {(attempt: Attempt) => HTMLElement[]} */
function candidateTable(attempt) {
  const hasScores = attempt.candidates.some((candidate) => candidate.cost !== null);
  const titles = ["Candidate", "Known from", "Cached tokens", "In flight", "Backlog"];
  const rows = attempt.candidates.map((candidate) =>
    candidateRow("td", [
      address(candidate.url) + (candidate.chosen ? " (chosen)" : ""),
      words(candidate.source ?? "–"),
      count(candidate.cached_tokens),
      count(candidate.in_flight),
      count(candidate.backlog_tokens),
      ...(hasScores ? [rough(candidate.cost)] : []),
    ])
  );
  const headings = candidateRow("th", hasScores ? [...titles, "Score"] : titles);
  const table = make("table", "stacks", make("thead", "", headings), make("tbody", "", ...rows));
  table.ariaLabel = "Candidates";
  labelCells(table);
  return hasScores ? [table, make("p", "quiet", SCORE_NOTE)] : [table];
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

  const how = `${attempt.algorithm}, ${attempt.decision}, ${describeReason(attempt)}`;
  const among = `, among ${attempt.candidate_count}. ${describeResult(attempt)}.`;
  const charges = attempt.candidates.filter((one) => one.failure_charge_tokens).map((one) =>
    `${address(one.url)} has failed lately, so it was weighed with a charge of ` +
    `${count(one.failure_charge_requests ?? 0)} requests and ` +
    `${count(one.failure_charge_tokens ?? 0)} backlog tokens on top of the load shown.`
  );
  const move = `It took over the ${attempt.move_cause} stream after ` +
    `${count(attempt.continued_after_tokens ?? 0)} tokens.`;
  return [
    make("h3", "", `${title}: ${how}`, make("small", "", among)),
    ...(attempt.move_cause ? [make("p", "", move)] : []),
    ...candidateTable(attempt),
    ...charges.map((text) => make("p", "quiet", text)),
    ...leftOut,
  ];
}

/** @type {(decision: Decision) => HTMLElement} */
export function explain(decision) {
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
      ...(decision.tenant ? [" · tenant ", make("bdi", "", decision.tenant)] : []),
      ` · ${decision.route} · ${words(decision.outcome)} · ${duration(decision.duration_s)}`,
    ),
    make(
      "p",
      "",
      [
        decision.model_chosen_by
          ? `The route ${decision.model_route} chose this model ${
            MODEL_CHOICES[decision.model_chosen_by]
          }.`
          : "",
        `Cached tokens: ${predicted} predicted, ${reported} reported by the engine.`,
        causes.length > 0 ? `By cause: ${causes.join(", ")}.` : "",
        decision.first_token_s ? `First token after ${duration(decision.first_token_s)}.` : "",
        decision.queued_s > 0 ? `Queued for ${duration(decision.queued_s)}.` : "",
        decision.held_for ? `Held ${duration(decision.held_s)} ${HOLDS[decision.held_for]}.` : "",
        decision.not_moved ? `The stream could not move: ${words(decision.not_moved)}.` : "",
      ].join(" "),
    ),
    ...decision.attempts.flatMap(explainAttempt),
  );
}
