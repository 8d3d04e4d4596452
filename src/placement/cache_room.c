/*
 * Whether a prompt fits in each candidate's cache. A cache is always full, so what counts is the
 * part that is not worth keeping: the blocks that have been idle too long to be likely to return.
 */
#include "placement/survey.h"

#include "placement/reuse_pauses.h"

#include <math.h>

/* A prompt is warm, and needs no room, if it adds at most this share of itself or of a cache. */
static const double warm_prompt_share = 0.25;
static const double warm_cache_share = 0.004;

/* The conversations in a cache grow, and our counts are estimates, so this share is left free. */
static const double spare_share = 0.07;

/* A cache is cramped if it is over half full, and another keeps its blocks this much longer. */
static const double cramped_factor = 4;

/* A cramped cache loses its advantage in a shared prefix of up to this many times the rest. */
static const double cramped_prefix_factor = 4;

/* How long blocks are worth keeping is worked out again after this share of a cache has come. */
static const double relearn_share = 0.25;

/* How long a block lasts there, in stamps. A cache that is filling is taken to go on at its pace.
 */
static double block_lifetime(struct contents contents, const struct target *target)
{
    if (contents.tokens == 0)
        return INFINITY;
    return (double)contents.age * target->capacity.tokens / (double)contents.tokens;
}

/* Chats that share a system prompt would otherwise all crowd into the cache that first held it. */
static void find_cramped(struct survey *survey, const struct history *history)
{
    const struct policy_query *query = &survey->query;
    double own_tokens = query->prompt_tokens - query->longest_match_tokens;
    if (query->longest_match_tokens > cramped_prefix_factor * own_tokens ||
        query->holders == query->count)
        return;

    double longest = 0;
    for (size_t i = 0; i < query->count; i++) {
        struct contents contents = history_contents(history, survey->matches[i].holder);
        longest = MAX(longest, block_lifetime(contents, survey->targets[i]));
    }
    for (size_t i = 0; i < query->count; i++) {
        struct contents contents = history_contents(history, survey->matches[i].holder);
        if (2 * contents.tokens > survey->targets[i]->capacity.tokens &&
            cramped_factor * block_lifetime(contents, survey->targets[i]) < longest)
            survey->candidates[i].cramped_tokens = survey->candidates[i].cached_tokens;
    }
}

static bool is_warm(const struct survey *survey, size_t position)
{
    const struct candidate *candidate = &survey->candidates[position];
    double prompt_tokens = survey->query.prompt_tokens;
    double added_tokens = prompt_tokens - candidate->cached_tokens;
    return added_tokens <= warm_prompt_share * prompt_tokens ||
           added_tokens <= warm_cache_share * survey->targets[position]->capacity.tokens;
}

void survey_cache_room(struct survey *survey, struct history *history,
                       const struct placement_request *request)
{
    const struct policy_query *query = &survey->query;
    find_cramped(survey, history);

    const struct traffic *traffic = &request->pool->model->traffic;
    double keep_s = traffic->pauses.have_returns_stopped ? 0 : traffic->keep_s;
    survey->is_cold = keep_s > 0;
    for (size_t i = 0; i < query->count && survey->is_cold; i++)
        survey->is_cold = !is_warm(survey, i);

    for (size_t i = 0; i < query->count && survey->is_cold; i++) {
        const struct capacity *capacity = &survey->targets[i]->capacity;
        struct candidate *candidate = &survey->candidates[i];
        double kept_tokens = (double)history_tokens_since(history, survey->matches[i].holder,
                                                          request->now_s - keep_s);
        double added_tokens = query->prompt_tokens - candidate->cached_tokens;
        double excess = kept_tokens + added_tokens - (1 - spare_share) * capacity->tokens;
        if (capacity_is_measured(capacity) && excess > 0)
            candidate->crowding_tokens = (uint32_t)MIN(excess, kept_tokens);
        survey->has_cache_room |= candidate->crowding_tokens == 0;
    }
}

void survey_note_return(const struct survey *survey, const struct placement_request *request)
{
    const struct policy_query *query = &survey->query;
    struct traffic *traffic = &request->pool->model->traffic;
    if (!request->policy->plans || request->is_dry_run || placement_is_repeat(request))
        return;

    if (survey->hit.blocks > 0 && !isnan(survey->last_use.ended_s))
        pauses_note_return(
            &traffic->pauses,
            routing_key_tokens(request->key, survey->hit.blocks, query->tokens_per_byte),
            request->now_s - survey->last_use.ended_s);

    double cache_tokens = survey->targets[survey->chosen]->capacity.tokens;
    if (!request->is_pinned)
        traffic->pauses.fleet_tokens = cache_tokens * (double)request->pool->count;

    /* The sum over all pauses costs more than a small request does, and changes slowly. */
    traffic->pauses.unweighed_tokens += query->prompt_tokens;
    if (traffic->pauses.unweighed_tokens >= relearn_share * cache_tokens) {
        traffic->pauses.unweighed_tokens = 0;
        double refill_s = cache_tokens * survey->candidates[survey->chosen].token_s;
        traffic->keep_s = pauses_keep_s(&traffic->pauses, refill_s);
    }
}
