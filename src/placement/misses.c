/* After the choice: how much of the prompt was seen before, and why any of that is of no use. */
#include "placement/survey.h"

/* A prompt goes on to a decode engine, whose trail says nothing of the one that prefilled it. */
static struct history_hit find_prefill_hit(const struct history *history, const struct pool *pool,
                                           const struct routing_key *key, uint32_t blocks)
{
    struct history_hit latest = {0};
    for (size_t i = 0; i < pool->count; i++) {
        if (!(pool->targets[i]->engine->roles >> ROLE_PREFILL & 1))
            continue;
        struct history_hit hit = history_hit_at(history, key, blocks, pool->targets[i]->slot);
        if (hit.stamp > latest.stamp)
            latest = hit;
    }
    return latest;
}

/* Why the engine that was last sent more of the prompt than any candidate holds is of no use. */
static enum use find_why_gone(const struct survey *survey, const struct placement *placement,
                              const struct placement_request *request,
                              const struct routing_key *key)
{
    const struct history_hit *hit = &survey->hit;
    struct history_hit prefilled;
    if (request->role == ROLE_PREFILL) {
        prefilled = find_prefill_hit(placement->history, request->pool, key, hit->blocks);

        /* With no sign of one, it has left, unless a decode engine can have done without. */
        if (prefilled.stamp > 0)
            hit = &prefilled;
        else if (!request->is_pinned && !placement->options->may_skip_prefill)
            return USE_LOST;
    }

    if (hit->was_evicted)
        return USE_EVICTED;
    const struct target *target = pool_find(request->pool, hit->holder.slot);
    if (!target && request->is_pinned && hit->holder.identity)
        return USE_BUSY; /* Passed over, though at the client's wish. */
    if (!target || target->identity != hit->holder.identity || hit->stamp < target->restart_stamp)
        return USE_LOST;

    switch (placement_exclusion(placement, request, target)) {
    case EXCLUSION_FULL:
    case EXCLUSION_SHORT_CONTEXT:
    case EXCLUSION_ROLE: /* It holds the prompt, but is not for this leg. */
        return USE_BUSY;
    case EXCLUSION_NONE: /* Its feed knows better than the history. */
        return USE_EVICTED;
    default:
        return USE_LOST;
    }
}

struct reuse survey_reuse(const struct survey *survey, const struct placement *placement,
                          const struct placement_request *request, const struct routing_key *key)
{
    const struct policy_query *query = &survey->query;
    if (!(survey->needs & NEEDS_CACHE))
        return (struct reuse){0};

    uint32_t seen = routing_key_tokens(key, survey->hit.blocks, query->tokens_per_byte);
    uint32_t held = query->longest_match_tokens;
    return (struct reuse){
        .cached_tokens = survey->candidates[survey->chosen].cached_tokens,
        .held_tokens = held,
        .seen_tokens = MAX(seen, held),
        .prompt_tokens = query->prompt_tokens,
        .block_tokens = survey->targets[survey->chosen]->block_tokens,
        .gone = seen > held ? find_why_gone(survey, placement, request, key) : USE_EVICTED,
    };
}
