#include "placement/placement.h"

#include <stdlib.h>

/* An engine's metrics count other clients' requests without giving their size. */
static const double foreign_prompt_tokens = 1000;

/* One placement in progress. The three arrays run in parallel. */
struct survey {
    struct target **targets;
    struct history_match *matches;
    struct candidate *candidates;
    struct policy_query query;
    double tokens_per_byte;
    uint64_t branch_hash;
};

struct placement *placement_create(size_t history_bytes)
{
    struct placement *placement = calloc(1, sizeof *placement);
    if (placement)
        placement->history = history_create(history_bytes, TARGETS_MAX);
    if (!placement || !placement->history) {
        free(placement);
        return NULL;
    }
    pthread_mutex_init(&placement->lessor.lock, NULL);
    return placement;
}

void placement_destroy(struct placement *placement)
{
    if (placement)
        history_destroy(placement->history);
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

static size_t filter(const struct placement_request *request, bool last_resort,
                     struct survey *survey)
{
    size_t count = 0;
    for (size_t i = 0; i < request->pool->count; i++) {
        struct target *target = request->pool->targets[i];
        const struct engine *engine = target->engine;
        if (engine->healthy && (last_resort || !engine->unreachable) &&
            !has_failed(request, engine)) {
            survey->matches[count].holder = (struct holder){target->slot, target->identity};
            survey->targets[count++] = target;
        }
    }
    survey->query.count = count;
    return count;
}

static void look_up(const struct history *history, const struct routing_key *key,
                    struct survey *survey)
{
    struct policy_query *query = &survey->query;
    history_match(history, key, survey->matches, query->count);

    uint32_t longest = 0;
    for (size_t i = 0; i < query->count; i++) {
        uint32_t blocks = survey->matches[i].blocks;
        longest = MAX(longest, blocks);
        survey->candidates[i].cached_tokens =
            routing_key_tokens(key, blocks, survey->tokens_per_byte);
    }

    query->prompt_tokens = routing_key_tokens(key, key->count, survey->tokens_per_byte);
    query->longest_match_tokens = routing_key_tokens(key, longest, survey->tokens_per_byte);
    if (longest == 0)
        return;
    survey->branch_hash = key->blocks[longest - 1].hash ^ key->scope;
    if (longest >= key->opening_count)
        query->match_depth = key->count > key->opening_count ? MATCH_CONVERSATION : MATCH_OPENING;
}

/* A target without a fresh sample is taken to be as busy as the rest: neither idle nor full. */
static void estimate_foreign_load(struct survey *survey, double now_s)
{
    uint64_t fresh = 0;
    uint64_t all_running = 0;
    uint64_t all_waiting = 0;
    for (size_t i = 0; i < survey->query.count; i++) {
        const struct foreign_load *foreign = &survey->targets[i]->foreign;
        if (foreign->expires_s > now_s) {
            fresh++;
            all_running += foreign->running;
            all_waiting += foreign->waiting;
        }
    }
    uint32_t mean_running = (uint32_t)(all_running / MAX(fresh, 1));
    uint32_t mean_waiting = (uint32_t)(all_waiting / MAX(fresh, 1));

    for (size_t i = 0; i < survey->query.count; i++) {
        const struct foreign_load *foreign = &survey->targets[i]->foreign;
        bool is_fresh = foreign->expires_s > now_s;
        uint32_t running = is_fresh ? foreign->running : mean_running;
        uint32_t waiting = is_fresh ? foreign->waiting : mean_waiting;

        struct candidate *candidate = &survey->candidates[i];
        candidate->in_flight = running + waiting;
        candidate->backlog_tokens = waiting * foreign_prompt_tokens;
        candidate->context_tokens = candidate->in_flight * foreign_prompt_tokens;
    }
}

static void add_own_load(struct survey *survey, double now_s)
{
    for (size_t i = 0; i < survey->query.count; i++) {
        struct load *load = &survey->targets[i]->load;
        load_drain(load, now_s);

        struct candidate *candidate = &survey->candidates[i];
        candidate->in_flight += load->in_flight;
        candidate->backlog_tokens += (double)load->backlog_tokens;
        candidate->context_tokens += (double)load->context_tokens;
        candidate->last_used = load->last_used;
    }
}

static size_t choose_and_reserve(struct lessor *lessor, const struct placement_request *request,
                                 struct survey *survey, struct lease *lease)
{
    pthread_mutex_lock(&lessor->lock);
    add_own_load(survey, request->now_s);
    survey->query.sharers = lessor_sharers(lessor, survey->branch_hash);
    survey->query.turn = request->pool->model->turn++;

    struct choice choice = request->policy->choose(&survey->query);
    *lease = (struct lease){
        .target = survey->targets[choice.candidate],
        .decision = {request->policy->algorithm, choice.kind, choice.reason},
        .prompt_tokens = survey->query.prompt_tokens,
        .cached_tokens = survey->candidates[choice.candidate].cached_tokens,
    };
    if (request->failed_count > 0) {
        lease->decision.kind = DECISION_RETRY;
        lease->decision.reason = REASON_BACKEND_ERROR;
    }

    struct lease_terms terms = {survey->branch_hash, request->streamed, request->now_s};
    lessor_grant(lessor, lease, &terms);
    pthread_mutex_unlock(&lessor->lock);
    return choice.candidate;
}

enum placement_result place(struct placer *placer, const struct placement_request *request,
                            struct lease *lease)
{
    struct placement *placement = placer->placement;
    struct survey survey = {.tokens_per_byte = request->pool->model->tokens_per_byte};
    if (!make_space(placer, request->pool->count, &survey))
        return PLACEMENT_NO_MEMORY;
    if (filter(request, false, &survey) == 0 && filter(request, true, &survey) == 0)
        return PLACEMENT_NO_CANDIDATE;

    look_up(placement->history, request->key, &survey);
    estimate_foreign_load(&survey, request->now_s);
    size_t chosen = choose_and_reserve(&placement->lessor, request, &survey, lease);
    history_record(placement->history, request->key, survey.matches[chosen].holder,
                   survey.tokens_per_byte, lease->target->cache_tokens);
    return PLACEMENT_MADE;
}
