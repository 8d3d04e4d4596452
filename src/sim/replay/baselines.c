/* Each is our reading of a rule, given the signals that the router's own policies get. */
#include "sim/replay/baselines.h"

#include "policy/common.h"
#include "sim/replay/run.h"

#include <math.h>

typedef double cost_function(const struct policy_query *query, const struct candidate *candidate);

static struct choice choose_least(const struct policy_query *query, cost_function *cost_of)
{
    size_t best = 0;
    double least = INFINITY;
    for (size_t i = 0; i < query->count; i++) {
        const struct candidate *candidate = &query->candidates[i];
        double cost = cost_of(query, candidate);
        if (cost < least ||
            (cost == least && candidate->last_used < query->candidates[best].last_used)) {
            best = i;
            least = cost;
        }
    }
    return (struct choice){best, DECISION_PRIMARY, REASON_LOAD_AWARE};
}

static double tokens_to_prefill(const struct policy_query *query, const struct candidate *candidate)
{
    return candidate->backlog_tokens + query->prompt_tokens - candidate->cached_tokens;
}

/* After NVIDIA Dynamo. */
static double block_cost(const struct policy_query *query, const struct candidate *candidate)
{
    return tokens_to_prefill(query, candidate) + candidate->context_tokens;
}

/* The same, with `prefill_load_scale` and `overlap_score_credit` both tuned to 16. */
static double tuned_block_cost(const struct policy_query *query, const struct candidate *candidate)
{
    double prefill = candidate->backlog_tokens + query->prompt_tokens;
    return 16 * (prefill - 16.0 * candidate->cached_tokens) + candidate->context_tokens;
}

/* After llm-d's present default, which stays with a holder unless its wait is 18 s worse. */
static double affinity_then_load(const struct policy_query *query,
                                 const struct candidate *candidate)
{
    double least_wait_s = INFINITY;
    for (size_t i = 0; i < query->count; i++)
        least_wait_s = MIN(least_wait_s, query->candidates[i].wait_s);
    bool is_kept = candidate->cached_tokens >= 0.8 * query->prompt_tokens &&
                   candidate->wait_s <= least_wait_s + 18;
    return tokens_to_prefill(query, candidate) + (is_kept ? 0 : 1e12);
}

/* After the LMetric paper. */
static double product(const struct policy_query *query, const struct candidate *candidate)
{
    return tokens_to_prefill(query, candidate) * (candidate->in_flight + 1);
}

/* After llm-d: the cached share, the shortness of the queue, and the free share of the cache. */
static double weighted_scores(const struct policy_query *query, const struct candidate *candidate)
{
    uint32_t shortest = UINT32_MAX;
    uint32_t longest = 0;
    for (size_t i = 0; i < query->count; i++) {
        shortest = MIN(shortest, query->candidates[i].prefilling);
        longest = MAX(longest, query->candidates[i].prefilling);
    }
    double cached = (double)candidate->cached_tokens / query->prompt_tokens;
    double queue = (double)(longest - candidate->prefilling) / MAX(longest - shortest, 1);
    double unused = 1 - candidate->context_tokens / (double)query->options->engine_cache_tokens;
    return -(3 * cached + 2 * queue + 2 * MAX(unused, 0));
}

static struct choice choose_by_block_cost(const struct policy_query *query)
{
    return choose_least(query, block_cost);
}

static struct choice choose_by_tuned_block_cost(const struct policy_query *query)
{
    return choose_least(query, tuned_block_cost);
}

static struct choice choose_by_affinity_then_load(const struct policy_query *query)
{
    return choose_least(query, affinity_then_load);
}

static struct choice choose_by_product(const struct policy_query *query)
{
    return choose_least(query, product);
}

static struct choice choose_by_weighted_scores(const struct policy_query *query)
{
    return choose_least(query, weighted_scores);
}

/* Ours gives a tie to the engine used least lately, which spreads a burst. */
static struct choice choose_as_original_cache_aware(const struct policy_query *query)
{
    struct choice choice = policy_cache_aware.choose(query);
    if (choice.kind == DECISION_FALLBACK)
        choice.candidate = least_loaded(query, 0);
    return choice;
}

static const struct policy baselines[] = {
    {.alias = "cache_aware_original",
     .needs = NEEDS_CACHE,
     .choose = choose_as_original_cache_aware},
    {.alias = "block_cost", .needs = NEEDS_CACHE, .choose = choose_by_block_cost},
    {.alias = "block_cost_tuned", .needs = NEEDS_CACHE, .choose = choose_by_tuned_block_cost},
    {.alias = "affinity_then_load", .needs = NEEDS_CACHE, .choose = choose_by_affinity_then_load},
    {.alias = "product", .needs = NEEDS_CACHE, .choose = choose_by_product},
    {.alias = "weighted_scores", .needs = NEEDS_CACHE, .choose = choose_by_weighted_scores},
};

const struct policy *baseline_or_policy_find(struct slice name, struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(baselines); i++) {
        if (slice_is(name, baselines[i].alias))
            return &baselines[i];
    }
    if (slice_is(name, baseline_session_gate.alias))
        return &baseline_session_gate;

    const struct policy *policy = policy_find(name, problem);
    if (!policy)
        problem_set(problem, "%s, %s", problem->message, baseline_session_gate.alias);
    for (size_t i = 0; i < COUNT_OF(baselines) && !policy; i++)
        problem_set(problem, "%s, %s", problem->message, baselines[i].alias);
    return policy;
}
