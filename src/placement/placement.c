#include "placement/survey.h"

#include "placement/feed.h"
#include "policy/rings.h"

#include <stdlib.h>

/* An engine's metrics count other clients' requests without giving their size. */
static const double foreign_prompt_tokens = 1000;

struct placement *placement_create(const struct options *options)
{
    struct placement *placement = calloc(1, sizeof *placement);
    if (!placement)
        return NULL;
    placement->options = options;
    placement->history = history_create(options->index_bytes, TARGETS_MAX);
    placement->holdings = holdings_create(options->holdings_bytes);
    placement->lessor.rate_window_s = options->rate_window_s;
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

static size_t filter(const struct placement_request *request, bool last_resort,
                     struct survey *survey)
{
    size_t count = 0;
    for (size_t i = 0; i < request->pool->count; i++) {
        struct target *target = request->pool->targets[i];
        const struct engine *engine = target->engine;
        if (engine->healthy && (last_resort || !engine->unreachable) &&
            !has_failed(request, engine)) {
            survey->matches[count].holder = target_holder(target);
            survey->candidates[count] =
                (struct candidate){.name = target->name, .joined = target->joined};
            survey->targets[count++] = target;
        }
    }
    survey->query.count = count;
    return count;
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

static void add_own_load(struct survey *survey, const struct lessor *lessor, double now_s)
{
    for (size_t i = 0; i < survey->query.count; i++) {
        struct load *load = &survey->targets[i]->load;
        load_drain(load, now_s);

        struct candidate *candidate = &survey->candidates[i];
        candidate->own_in_flight = load->in_flight;
        candidate->in_flight += candidate->own_in_flight;
        candidate->recent_requests = lessor_recent_requests(lessor, &load->rate, now_s);
        candidate->backlog_tokens += (double)load->backlog_tokens;
        candidate->context_tokens += (double)load->context_tokens;
        candidate->last_used = load->last_used;
    }
}

static size_t choose_and_reserve(struct placement *placement,
                                 const struct placement_request *request, struct survey *survey,
                                 struct lease *lease)
{
    struct lessor *lessor = &placement->lessor;
    const struct policy *policy = request->policy;
    struct choice choice = {0};
    if (policy->ignores_load)
        choice = policy->choose(&survey->query);

    pthread_mutex_lock(&lessor->lock);
    if (!policy->ignores_load) {
        add_own_load(survey, lessor, request->now_s);
        survey->query.sharers = lessor_sharers(lessor, survey->branch_hash);
        survey->query.turn = request->pool->model->turns[request->role];
        choice = policy->choose(&survey->query);
        request->pool->model->turns[request->role] += choice.reason == REASON_ROUND_ROBIN;
    }

    *lease = (struct lease){
        .target = survey->targets[choice.candidate],
        .decision = {policy->algorithm, choice.kind, choice.reason},
        .prompt_tokens = survey->query.prompt_tokens,
        .cached_tokens = survey->candidates[choice.candidate].cached_tokens,
        .stamp = history_clock(placement->history) + 1,
    };
    struct lease_terms terms = {survey->branch_hash, request->streamed, request->now_s};
    lessor_grant(lessor, lease, &terms);
    pthread_mutex_unlock(&lessor->lock);

    if (request->failed_count > 0)
        lease->decision =
            (struct decision){policy->algorithm, DECISION_RETRY, REASON_BACKEND_ERROR};
    return choice.candidate;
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

enum placement_result place(struct placer *placer, const struct placement_request *request,
                            struct lease *lease)
{
    struct placement *placement = placer->placement;
    struct survey survey = {
        .query.options = placement->options,
        .query.key = request->key,
        .query.tokens_per_byte = request->pool->model->tokens_per_byte,
        .query.random = random_next(&placer->random),
    };
    if (!make_space(placer, request->pool->count, &survey))
        return PLACEMENT_NO_MEMORY;
    if (filter(request, false, &survey) == 0 && filter(request, true, &survey) == 0)
        return PLACEMENT_NO_CANDIDATE;
    if ((request->policy->needs & NEEDS_RINGS) && !provide_rings(&survey))
        return PLACEMENT_NO_MEMORY;

    struct routing_key stand_in;
    struct key_block block;
    const struct routing_key *key = key_to_match(request, &stand_in, &block);
    survey_look_up(&survey, placer, request, key);
    estimate_foreign_load(&survey, request->now_s);

    size_t chosen = choose_and_reserve(placement, request, &survey, lease);
    if (request->policy->needs & NEEDS_CACHE)
        history_record(placement->history, key, survey.matches[chosen].holder,
                       survey.query.tokens_per_byte, lease->target->cache_tokens);
    return PLACEMENT_MADE;
}
