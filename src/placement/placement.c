#include "placement/survey.h"

#include "placement/feed.h"
#include "placement/outbox.h"
#include "policy/rings.h"

#include <stdlib.h>

struct placement *placement_create(const struct options *options)
{
    struct placement *placement = calloc(1, sizeof *placement);
    if (!placement)
        return NULL;
    placement->options = options;
    placement->history = history_create(options->index_bytes, TARGETS_MAX);
    placement->holdings = holdings_create(options->holdings_bytes);
    placement->lessor.options = options;
    pthread_mutex_init(&placement->lessor.lock, NULL);
    if (placement->history && placement->holdings)
        return placement;
    placement_destroy(placement);
    return NULL;
}

void placement_destroy(struct placement *placement)
{
    if (!placement)
        return;
    history_destroy(placement->history);
    holdings_destroy(placement->holdings);
    free(placement);
}

void placer_free(struct placer *placer)
{
    buffer_free(&placer->space);
}

static bool make_space(struct placer *placer, size_t count, struct survey *survey)
{
    size_t each = sizeof(struct target *) + sizeof *survey->matches + sizeof *survey->candidates;
    buffer_clear(&placer->space);
    if (!buffer_reserve(&placer->space, (count + 1) * each))
        return false;
    survey->targets = (void *)placer->space.data;
    survey->matches = (void *)(survey->targets + count);
    survey->candidates = (void *)(survey->matches + count);
    survey->query.candidates = survey->candidates;
    return true;
}

static bool has_failed(const struct placement_request *request, const struct engine *engine)
{
    for (size_t i = 0; i < request->failed_count; i++) {
        if (request->failed[i] == engine)
            return true;
    }
    return false;
}

static bool is_available(const struct placement_request *request, const struct target *target)
{
    const struct engine *engine = target->engine;
    return engine->healthy && !engine->drained && !engine->asleep &&
           (engine->roles >> request->role & 1) &&
           breaker_admits(&engine->breaker, request->now_s) &&
           (target->has_engine_id || !request->needs_engine_id) && !has_failed(request, engine);
}

static bool has_room(const struct options *options, const struct target *target)
{
    return options->engine_requests_max == 0 ||
           target->load.in_flight < options->engine_requests_max;
}

bool placement_has_candidate(const struct placement_request *request)
{
    for (size_t i = 0; i < request->pool->count; i++) {
        if (is_available(request, request->pool->targets[i]))
            return true;
    }
    return false;
}

bool placement_has_room(const struct placement *placement, const struct placement_request *request)
{
    for (size_t i = 0; i < request->pool->count; i++) {
        const struct target *target = request->pool->targets[i];
        if (is_available(request, target) && has_room(placement->options, target))
            return true;
    }
    return false;
}

/* Engines that could not be reached become candidates only if no other is available. */
static enum placement_result filter(const struct placement_request *request, struct survey *survey)
{
    size_t count = 0;
    bool any_available = false;
    bool any_reachable = false;
    for (size_t i = 0; i < request->pool->count; i++) {
        struct target *target = request->pool->targets[i];
        bool reachable = !target->engine->unreachable;
        if ((any_reachable && !reachable) || !is_available(request, target))
            continue;
        if (reachable && !any_reachable)
            count = 0;
        any_available = true;
        any_reachable |= reachable;
        if (!has_room(survey->query.options, target))
            continue;

        survey->matches[count].holder = target_holder(target);
        survey->candidates[count] =
            (struct candidate){.name = target->name, .joined = target->joined};
        survey->targets[count++] = target;
    }

    survey->query.count = count;
    if (count > 0)
        return PLACEMENT_MADE;
    return any_available ? PLACEMENT_FULL : PLACEMENT_NO_CANDIDATE;
}

static bool keep_those_who_hold_enough(struct survey *survey, int64_t uncached_tokens_max)
{
    size_t kept = 0;
    for (size_t i = 0; i < survey->query.count; i++) {
        if (survey->query.prompt_tokens - survey->candidates[i].cached_tokens > uncached_tokens_max)
            continue;
        survey->targets[kept] = survey->targets[i];
        survey->matches[kept] = survey->matches[i];
        survey->candidates[kept++] = survey->candidates[i];
    }
    survey->query.count = kept;
    return kept > 0;
}

static bool provide_rings(struct survey *survey)
{
    for (size_t i = 0; i < survey->query.count; i++) {
        struct target *target = survey->targets[i];
        struct rings *none = NULL;
        struct rings *made = target->rings ? NULL : rings_create(survey->candidates[i].name);
        if (made && !atomic_compare_exchange_strong(&target->rings, &none, made))
            free(made);

        survey->candidates[i].rings = target->rings;
        if (!survey->candidates[i].rings)
            return false;
    }
    return true;
}

static struct decision explain(const struct placement_request *request, struct choice choice)
{
    struct decision decision = {request->policy->algorithm, choice.kind, choice.reason};
    if (request->is_retry)
        return (struct decision){decision.algorithm, DECISION_RETRY, REASON_BACKEND_ERROR};
    if (request->role != ROLE_WHOLE)
        decision.reason = request->role == ROLE_PREFILL ? REASON_PREFILL : REASON_DECODE;
    return decision;
}

/* Returns the chosen candidate, or NULL if another thread took its last room meanwhile. */
static const struct history_match *choose_and_reserve(struct placement *placement,
                                                      const struct placement_request *request,
                                                      struct survey *survey, struct lease *lease)
{
    struct lessor *lessor = &placement->lessor;
    const struct policy *policy = request->policy;
    uint64_t *turn = &request->pool->model->turns[request->role];
    struct choice choice = {0};
    if (policy->ignores_load)
        choice = policy->choose(&survey->query);

    pthread_mutex_lock(&lessor->lock);
    if (!policy->ignores_load) {
        survey_own_load(survey, lessor, request->now_s);
        survey->query.sharers = lessor_sharers(lessor, survey->branch_hash);
        survey->query.turn = *turn;
        choice = policy->choose(&survey->query);
    }

    struct target *target = survey->targets[choice.candidate];
    bool granted = has_room(placement->options, target) &&
                   breaker_admits(&target->engine->breaker, request->now_s);
    if (granted) {
        /* A retry picks among fewer, and would otherwise give its failed engine the next turn. */
        *turn += choice.reason == REASON_ROUND_ROBIN && !request->is_retry;
        *lease = (struct lease){
            .target = target,
            .decision = explain(request, choice),
            .prompt_tokens = survey->query.prompt_tokens,
            .cached_tokens = survey->candidates[choice.candidate].cached_tokens,
            .stamp = history_clock(placement->history) + 1,
        };
        struct lease_terms terms = {survey->branch_hash, request->streamed, request->prefilled,
                                    request->now_s};
        lessor_grant(lessor, lease, &terms);
    }
    pthread_mutex_unlock(&lessor->lock);
    return granted ? &survey->matches[choice.candidate] : NULL;
}

/* For a policy that matches a chat's session id whole, that id is one block as long as the chat. */
static const struct routing_key *key_to_match(const struct placement_request *request,
                                              struct routing_key *stand_in, struct key_block *block)
{
    const struct routing_key *key = request->key;
    if (!(request->policy->needs & NEEDS_CHAT_SESSION) || !key->session.chat)
        return key;

    *block = key->count > 0 ? key->blocks[key->count - 1] : (struct key_block){.fixed_tokens = 1};
    block->hash = key->session.chat;
    *stand_in = (struct routing_key){block, 1, 1, .scope = key->scope};
    return stand_in;
}

static enum placement_result survey_pool(struct placer *placer,
                                         const struct placement_request *request,
                                         const struct routing_key *key, struct survey *survey)
{
    const struct options *options = placer->placement->options;
    *survey = (struct survey){
        .query.stage = request->prefilled ? STAGE_DECODE : STAGE_WHOLE,
        .query.options = options,
        .query.key = request->key,
        .query.tokens_per_byte = request->pool->model->tokens_per_byte,
        .query.random = random_next(&placer->random),
        .needs = request->policy->needs,
    };
    if (request->role == ROLE_PREFILL)
        survey->query.stage = STAGE_PREFILL;
    if (request->role == ROLE_DECODE && options->given[OPTION_direct_tokens_max])
        survey->needs |= NEEDS_CACHE;

    if (!make_space(placer, request->pool->count, survey))
        return PLACEMENT_NO_MEMORY;
    enum placement_result result = filter(request, survey);
    if (result != PLACEMENT_MADE)
        return result;
    if ((survey->needs & NEEDS_RINGS) && !provide_rings(survey))
        return PLACEMENT_NO_MEMORY;

    survey_look_up(survey, placer, request, key);
    if (request->uncached_tokens_max &&
        !keep_those_who_hold_enough(survey, *request->uncached_tokens_max))
        return PLACEMENT_NO_CANDIDATE;
    survey_foreign_load(survey, request->now_s);
    return PLACEMENT_MADE;
}

enum placement_result place(struct placer *placer, const struct placement_request *request,
                            struct lease *lease)
{
    struct routing_key stand_in;
    struct key_block block;
    const struct routing_key *key = key_to_match(request, &stand_in, &block);

    struct survey survey;
    const struct history_match *chosen = NULL;
    while (!chosen) {
        enum placement_result result = survey_pool(placer, request, key, &survey);
        if (result != PLACEMENT_MADE)
            return result;
        chosen = choose_and_reserve(placer->placement, request, &survey, lease);
    }

    if (survey.needs & NEEDS_CACHE)
        history_record(placer->placement->history, key, chosen->holder,
                       survey.query.tokens_per_byte, lease->target->cache_tokens);
    if (lease->lessor->outbox)
        outbox_add_placement(lease->lessor->outbox, lease, survey.needs & NEEDS_CACHE ? key : NULL,
                             survey.query.tokens_per_byte, request->now_s);
    return PLACEMENT_MADE;
}
