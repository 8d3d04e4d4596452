/*
 * Sends a request where it adds the least waiting, to itself and to the requests already there.
 * Every cost is a time at that engine's own speed, so cache and load need no threshold between
 * them.
 */
#include "policy/policy.h"

#include <math.h>

/* A prefilled token delays this request and later ones, and pushes something out of the cache. */
static const double prefill_weight = 16;

/* A token that is evicted while it is worth keeping will probably have to be prefilled again. */
static const double crowding_weight = 3;

/* A prefilled token also stalls each reply. */
static const double stall_weight = 0.125;

/*
 * A reply that will only just have begun suffers most, chiefly from the start of the stall. The
 * second figure is the prefill that does it half as much harm as the longest could.
 */
static const double young_stall_weight = 3.5;
static const double young_stall_tokens = 10000;

/* One long wait is worse than two short ones. One of this length counts twice. */
static const double long_wait_tokens = 100000;

/* An engine that prefills with hardly a break is no place for a reply, or for one more stall. */
static const double streak_weight = 0.3;

/* Every decode step reads all the context on the engine. */
static const double context_weight = 0.15;

/* An engine that can only queue a request is passed over, unless it holds a long prefix. */
static const double full_window_tokens = 50000;

/* In a split fleet a prefill stalls no reply, and moving KV cache costs far less than making it. */
static const double split_prefill_weight = 4;
static const double transfer_weight = 0.03;

/* What a miss costs, in first-token objectives: by this request, and by a reply that it stalls. */
static const double late_weight = 4;
static const double harm_weight = 2.5;

/* Forecasts are rough, so lateness begins to count at this share of the objective. */
static const double late_from = 0.9;

/* The share also counts by its square, or requests that are late anyway pile up on one engine. */
static const double tail_weight = 2;

/* A held prefill is work ahead, or else a stall that will follow this request's first token. */
static const double held_weight = 2;

/* What a request in flight adds to that context by replying, however short its prompt. */
static const double reply_tokens = 256;

/*
 * The least that moving a conversation is charged. Its engine also holds the last reply, which we
 * never saw in a prompt; and without a floor, short conversations hop at every ripple in load.
 */
static const double move_tokens_min = 1000;

/* The credit that an engine keeps for what it has evicted by a mere guess at its size. */
static const double doubtful_share = 0.8;

/* A shared preamble shorter than this is no reason to crowd new chats onto one engine. */
static const double preamble_tokens_min = 64;

/* A slot that one adapter takes is lost to the others. With no slot free, whole replies go first.
 */
static const double adapter_slot_tokens = 32000;
static const double adapter_wait_tokens = 64000;

/* An adapter with this many requests on each of its engines pays half as much for another slot. */
static const double adapter_busy_requests = 4;

static double adapter_tokens(const struct policy_query *query, const struct candidate *candidate)
{
    if (!candidate->takes_adapter_slot)
        return 0;
    return adapter_slot_tokens / (1 + query->adapter_sharers / adapter_busy_requests) +
           adapter_wait_tokens * candidate->adapters_ahead;
}

/* The prefill charged for passing over the longest match in favour of this candidate. */
static double forgone_tokens(const struct policy_query *query, const struct candidate *candidate)
{
    double forgone = query->longest_match_tokens - candidate->cached_tokens;
    if (forgone == 0 || (query->match_depth == MATCH_PREAMBLE && forgone < preamble_tokens_min))
        return 0;
    if (query->match_depth == MATCH_CONVERSATION)
        forgone = MAX(forgone, move_tokens_min);

    /* Another copy would serve about as many as each copy does now, and they share its cost. */
    return forgone / ((double)query->sharers / MAX(query->holders, 1) + 1);
}

static double objective_cost_s(struct objectives objectives, const struct candidate *candidate)
{
    double objective_s = objectives.ttft_s;
    double misses = harm_weight * candidate->harm;
    if (objective_s == 0)
        return misses * objectives_scale_s(objectives);

    double share = candidate->ttft_s / objective_s;
    misses += late_weight * MIN(MAX(share - late_from, 0) / (1 - late_from), 1);
    misses += tail_weight * share * share;
    return misses * objective_s + held_weight * candidate->held_s;
}

/* What a prefill does to the replies there. Later requests share its work, but not this. */
static double stall_tokens(const struct candidate *candidate, double uncached)
{
    double young = uncached * young_stall_tokens / (uncached + young_stall_tokens);
    return stall_weight * uncached * candidate->in_flight +
           young_stall_weight * young * candidate->prefilling;
}

static double weighted_tokens(const struct policy_query *query, const struct candidate *candidate)
{
    double context = candidate->context_tokens + reply_tokens * candidate->in_flight;
    double uncached = query->prompt_tokens - candidate->cached_tokens;
    double doubtful = doubtful_share * candidate->doubtful_tokens;
    double lacking = query->prompt_tokens - query->longest_match_tokens +
                     forgone_tokens(query, candidate) - doubtful;
    double charged = prefill_work_tokens(query, lacking) + candidate_reload_tokens(candidate);

    if (query->stage == STAGE_PREFILL)
        return split_prefill_weight * charged;
    if (query->stage == STAGE_DECODE)
        return context_weight * context + transfer_weight * uncached;

    double wait = candidate->wait_s / candidate->token_s + charged;
    return prefill_weight * (charged + candidate->cramped_tokens) +
           crowding_weight * candidate->crowding_tokens +
           stall_tokens(candidate, prefill_work_tokens(query, uncached - doubtful)) +
           wait * wait / long_wait_tokens + streak_weight * candidate->streak_tokens +
           context_weight * context;
}

static double cost_of(const struct policy_query *query, const struct candidate *candidate)
{
    double queued = candidate->window_share >= 1 ? full_window_tokens * candidate->window_share : 0;
    return candidate->wait_s + candidate->token_s * (weighted_tokens(query, candidate) + queued) +
           objective_cost_s(query->objectives, candidate);
}

/* What the load on a settled engine adds to this request's cost, on average. */
static double usual_load_cost(const struct policy_query *query)
{
    double total = 0;
    double count = 0;
    for (size_t i = 0; i < query->count; i++) {
        const struct candidate *candidate = &query->candidates[i];
        struct candidate idle = {.cached_tokens = candidate->cached_tokens,
                                 .doubtful_tokens = candidate->doubtful_tokens,
                                 .host_tokens = candidate->host_tokens,
                                 .storage_tokens = candidate->storage_tokens,
                                 .token_s = candidate->token_s};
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
        double cost =
            cost_of(query, candidate) +
            candidate->token_s * (candidate->unseen_tokens + adapter_tokens(query, candidate));

        /* An empty engine would draw every request, so a new one counts as busy as the others. */
        if (candidate->newness > 0) {
            usual = usual < 0 ? usual_load_cost(query) : usual;
            cost += candidate->newness * usual;
        }

        if (query->costs_s)
            query->costs_s[i] = cost;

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
    .algorithm = ALGORITHM_least_delay,
    .needs = NEEDS_PROMPT | NEEDS_CACHE,
    .takes_shortlist = true,
    .has_costs = true,
    .plans = true,
    .choose = choose,
};
