/*
 * Sends a request where it adds the least waiting, to itself and to the requests already there.
 * Every cost is in tokens of prefill, so cache and load need no threshold between them.
 */
#include "policy/policy.h"

#include <math.h>

static const double prefill_tokens_per_s = 12000;

/* A prefilled token delays this request, those queued behind it, and pushes something out. */
static const double prefill_weight = 4;

/* It also stalls each request that is decoding. */
static const double stall_weight = 0.25;

/* Every decode step reads all the context on the engine. */
static const double context_weight = 0.1;

/* Moving a token's KV cache to a decode engine costs far less than computing it. */
static const double transfer_weight = 0.02;

/* What a request in flight adds to that context by replying, however short its prompt. */
static const double reply_tokens = 256;

/*
 * The least that moving a conversation is charged. Its engine also holds the last reply, which we
 * never saw in a prompt; and without a floor, short conversations hop at every ripple in load.
 */
static const double move_tokens_min = 1000;

/* A shared preamble shorter than this is no reason to crowd new chats onto one engine. */
static const double preamble_tokens_min = 64;

/* The prefill charged for passing over the longest match in favour of this candidate. */
static double forgone_tokens(const struct policy_query *query, const struct candidate *candidate)
{
    double forgone = query->longest_match_tokens - candidate->cached_tokens;
    if (forgone == 0 || (query->match_depth == MATCH_PREAMBLE && forgone < preamble_tokens_min))
        return 0;
    if (query->match_depth == MATCH_CONVERSATION)
        forgone = MAX(forgone, move_tokens_min);

    /* One copy of a prefix serves all who share it, so each bears a share of the cost. */
    return forgone / (query->sharers + 1);
}

static double cost_of(const struct policy_query *query, const struct candidate *candidate)
{
    double context =
        context_weight * (candidate->context_tokens + reply_tokens * candidate->in_flight);
    double uncached =
        query->prompt_tokens - query->longest_match_tokens + forgone_tokens(query, candidate);

    switch (query->stage) {
    case STAGE_PREFILL:
        return candidate->backlog_tokens + uncached * prefill_weight;
    case STAGE_DECODE:
        return candidate->backlog_tokens + context +
               transfer_weight * (query->prompt_tokens - candidate->cached_tokens);
    default:
        return candidate->backlog_tokens + context +
               uncached * (prefill_weight + stall_weight * candidate->in_flight);
    }
}

/* What the load on a settled engine adds to this request's cost, on average. */
static double usual_load_cost(const struct policy_query *query)
{
    double total = 0;
    double count = 0;
    for (size_t i = 0; i < query->count; i++) {
        const struct candidate *candidate = &query->candidates[i];
        struct candidate idle = {.cached_tokens = candidate->cached_tokens};
        if (candidate->newness == 0) {
            total += cost_of(query, candidate) - cost_of(query, &idle);
            count++;
        }
    }
    return total / MAX(count, 1);
}

static struct choice choose(const struct policy_query *query)
{
    const struct candidate *best = query->candidates;
    double least = INFINITY;
    double usual = -1;

    for (size_t i = 0; i < query->count; i++) {
        const struct candidate *candidate = &query->candidates[i];
        double cost = cost_of(query, candidate);

        /* An empty engine would draw every request, so a new one counts as busy as the others. */
        if (candidate->newness > 0) {
            usual = usual < 0 ? usual_load_cost(query) : usual;
            cost += candidate->newness * usual;
        }

        if (query->costs_s)
            query->costs_s[i] = cost / prefill_tokens_per_s;

        /* Ties go to the engine used least lately, so that an idle fleet fills all its caches. */
        if (cost < least || (cost == least && candidate->last_used < best->last_used)) {
            best = candidate;
            least = cost;
        }
    }

    bool hit = best->cached_tokens > 0 && best->cached_tokens == query->longest_match_tokens;
    return (struct choice){(size_t)(best - query->candidates), DECISION_PRIMARY,
                           hit ? REASON_CACHE_HIT : REASON_LOAD_AWARE};
}

const struct policy policy_least_delay = {
    .algorithm = ALGORITHM_LEAST_DELAY,
    .needs = NEEDS_PROMPT | NEEDS_CACHE,
    .takes_shortlist = true,
    .has_costs = true,
    .choose = choose,
};
