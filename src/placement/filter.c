/* Which targets may take a request. */
#include "placement/survey.h"

#include "fleet/connector_state.h"
#include "placement/feed.h"

static const unsigned available = 1U << EXCLUSION_NONE | 1U << EXCLUSION_FULL;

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
    if (request->makes != 0 && !(request->makes & MAKE_BIT(engine->make)))
        return EXCLUSION_MAKE;
    return request->needs_engine_id && !target->connector->has_engine_id ? EXCLUSION_NO_ENGINE_ID
                                                                         : EXCLUSION_NONE;
}

/* Reasons to pass an engine over while there is another, from the weakest to the strongest. */
static const enum exclusion misgivings[] = {EXCLUSION_AVOIDED, EXCLUSION_BREAKER,
                                            EXCLUSION_UNREACHABLE, EXCLUSION_SHORT_CONTEXT};

/* The prompt's length is an estimate, so the engines with the longest context always get to try. */
static bool has_short_context(const struct placement_request *request, const struct engine *engine)
{
    uint32_t context_tokens = engine->context_tokens;
    if (context_tokens == 0 || context_tokens >= request->pool->context_tokens)
        return false;

    uint32_t prompt_tokens = request->exact.prompt_tokens;
    if (prompt_tokens == 0)
        prompt_tokens = routing_key_tokens(request->key, request->key->count,
                                           request->pool->model->tokens_per_byte);
    if (context_tokens <= MAX(prompt_tokens, request->refused_context_tokens))
        return true;

    /* vLLM would cut the reply short. A limit that no engine can reach stands for no limit. */
    uint64_t whole_tokens = (uint64_t)prompt_tokens + request->output_tokens_max;
    return request->role != ROLE_PREFILL && whole_tokens > context_tokens &&
           request->output_tokens_max < request->pool->context_tokens;
}

static bool is_avoided(const struct placement_request *request, const struct engine *engine)
{
    const struct precedent *precedent = &request->precedent;
    for (uint32_t i = 0; i < precedent->avoided_count; i++) {
        if (precedent->avoided[i] == engine_id(engine))
            return true;
    }
    if (precedent->may_be_fatal && engine->record.risky_requests > 0)
        return true;
    if (precedent->doubted_s > 0 && engine->record.served_s < precedent->doubted_s)
        return true;
    uint64_t passed_over = request->pool->model->passed_over[request->role];
    return passed_over != 0 && passed_over == engine_id(engine);
}

/* `ignored` has a bit for each misgiving that no longer counts. */
static enum exclusion find_exclusion(const struct options *options,
                                     const struct placement_request *request,
                                     const struct target *target, unsigned ignored)
{
    const struct engine *engine = target->engine;
    enum exclusion obstacle = find_obstacle(request, target);
    if (obstacle != EXCLUSION_NONE)
        return obstacle;
    if (!(ignored & 1U << EXCLUSION_SHORT_CONTEXT) && has_short_context(request, engine))
        return EXCLUSION_SHORT_CONTEXT;
    if (!(ignored & 1U << EXCLUSION_UNREACHABLE) && engine->unreachable)
        return EXCLUSION_UNREACHABLE;
    if (!(ignored & 1U << EXCLUSION_BREAKER) && !breaker_admits(&engine->breaker, request->now_s))
        return EXCLUSION_BREAKER;
    if (!(ignored & 1U << EXCLUSION_AVOIDED) && is_avoided(request, engine))
        return EXCLUSION_AVOIDED;
    return target_has_room(options, target) ? EXCLUSION_NONE : EXCLUSION_FULL;
}

enum exclusion placement_exclusion(const struct placement *placement,
                                   const struct placement_request *request,
                                   const struct target *target)
{
    return find_exclusion(placement->options, request, target, 0);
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
    unsigned met = 0;
    unsigned ignored = 0;
    for (size_t round = 0; round <= COUNT_OF(misgivings) && !(met & available); round++) {
        ignored |= round > 0 ? 1U << misgivings[round - 1] : 0;
        for (size_t i = 0; i < request->pool->count; i++)
            met |= 1U << find_exclusion(placement->options, request, request->pool->targets[i],
                                        ignored);
    }
    return met & 1U << EXCLUSION_NONE;
}

/* Returns a bit for each exclusion that it met. */
static unsigned gather(struct survey *survey, const struct placement_request *request,
                       const struct pool *pool, unsigned ignored)
{
    unsigned met = 0;
    size_t count = 0;
    explanation_begin(request->explanation);
    for (size_t i = 0; i < pool->count; i++) {
        struct target *target = pool->targets[i];
        enum exclusion exclusion = find_exclusion(survey->query.options, request, target, ignored);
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
    unsigned ignored = 0;
    unsigned met = gather(survey, request, pool, ignored);
    for (size_t i = 0; i < COUNT_OF(misgivings) && !(met & available); i++) {
        ignored |= 1U << misgivings[i];
        if (met & ignored)
            met = gather(survey, request, pool, ignored);
    }
    survey->ignores_breakers = ignored & 1U << EXCLUSION_BREAKER;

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
