/* Which targets may take a request. */
#include "placement/survey.h"

#include "placement/feed.h"

static bool has_failed(const struct placement_request *request, const struct engine *engine)
{
    for (size_t i = 0; i < request->failed_count; i++) {
        if (request->failed[i] == engine)
            return true;
    }
    return false;
}

/* What waiting for room would not mend. */
static enum exclusion find_obstacle(const struct placement_request *request,
                                    const struct target *target)
{
    const struct engine *engine = target->engine;
    if (!(engine->roles >> request->role & 1))
        return EXCLUSION_ROLE;
    if (has_failed(request, engine))
        return EXCLUSION_FAILED;
    if (engine->drained)
        return EXCLUSION_DRAINED;
    if (!engine->healthy)
        return EXCLUSION_UNHEALTHY;
    if (engine->asleep || engine->sleep_calls > 0)
        return EXCLUSION_ASLEEP;
    if (!breaker_admits(&engine->breaker, request->now_s))
        return EXCLUSION_BREAKER;
    return request->needs_engine_id && !target->has_engine_id ? EXCLUSION_NO_ENGINE_ID
                                                              : EXCLUSION_NONE;
}

static enum exclusion judge(const struct options *options, const struct placement_request *request,
                            const struct target *target, bool is_last_resort)
{
    enum exclusion obstacle = find_obstacle(request, target);
    if (obstacle != EXCLUSION_NONE)
        return obstacle;
    if (target->engine->unreachable && !is_last_resort)
        return EXCLUSION_UNREACHABLE;
    return target_has_room(options, target) ? EXCLUSION_NONE : EXCLUSION_FULL;
}

enum exclusion placement_exclusion(const struct placement *placement,
                                   const struct placement_request *request,
                                   const struct target *target)
{
    return judge(placement->options, request, target, false);
}

bool placement_has_candidate(const struct placement_request *request)
{
    for (size_t i = 0; i < request->pool->count; i++) {
        if (find_obstacle(request, request->pool->targets[i]) == EXCLUSION_NONE)
            return true;
    }
    return false;
}

bool placement_has_room(const struct placement *placement, const struct placement_request *request)
{
    for (size_t i = 0; i < request->pool->count; i++) {
        if (judge(placement->options, request, request->pool->targets[i], true) == EXCLUSION_NONE)
            return true;
    }
    return false;
}

/* Returns a bit for each exclusion that it met. */
static unsigned gather(struct survey *survey, const struct placement_request *request,
                       const struct pool *pool, bool is_last_resort)
{
    unsigned met = 0;
    size_t count = 0;
    explanation_begin(request->explanation);
    for (size_t i = 0; i < pool->count; i++) {
        struct target *target = pool->targets[i];
        enum exclusion exclusion = judge(survey->query.options, request, target, is_last_resort);
        met |= 1U << exclusion;
        if (exclusion != EXCLUSION_NONE) {
            explanation_exclude(request->explanation, target, exclusion);
            continue;
        }

        survey->matches[count].holder = target_holder(target);
        survey->candidates[count] =
            (struct candidate){.name = target->name, .joined = target->joined};
        survey->targets[count++] = target;
    }
    survey->query.count = count;
    return met;
}

enum placement_result survey_filter(struct survey *survey, const struct placement_request *request,
                                    const struct pool *pool)
{
    const unsigned available = 1U << EXCLUSION_NONE | 1U << EXCLUSION_FULL;
    unsigned met = gather(survey, request, pool, false);

    /* Engines that could not be reached become candidates only if no other is available. */
    if (!(met & available) && (met & 1U << EXCLUSION_UNREACHABLE))
        met = gather(survey, request, pool, true);

    if (request->explanation) {
        uint32_t *excluded = request->explanation->excluded;
        excluded[EXCLUSION_NOT_SHORTLISTED] = (uint32_t)(request->pool->count - pool->count);
        excluded[EXCLUSION_MODEL] = request->pool->outsider_count;
    }
    if (survey->query.count > 0)
        return PLACEMENT_MADE;
    return met & available ? PLACEMENT_FULL : PLACEMENT_NO_CANDIDATE;
}

bool survey_keep_holders(struct survey *survey, const struct placement_request *request)
{
    size_t kept = 0;
    for (size_t i = 0; i < survey->query.count; i++) {
        uint32_t uncached = survey->query.prompt_tokens - survey->candidates[i].cached_tokens;
        if (uncached > *request->uncached_tokens_max) {
            explanation_exclude(request->explanation, survey->targets[i],
                                EXCLUSION_HOLDS_TOO_LITTLE);
            continue;
        }
        survey->targets[kept] = survey->targets[i];
        survey->matches[kept] = survey->matches[i];
        survey->sources[kept] = survey->sources[i];
        survey->candidates[kept++] = survey->candidates[i];
    }
    survey->query.count = kept;
    return kept > 0;
}
