#include "placement/survey.h"

#include "placement/correction.h"
#include "placement/demand.h"
#include "placement/feed.h"
#include "placement/outbox.h"
#include "placement/sessions.h"
#include "policy/rings.h"

#include <stdlib.h>

_Static_assert((int)TARGETS_MAX <= (int)HISTORY_SLOTS_MAX,
               "the history can tell all targets apart");

struct placement *placement_create(const struct options *options)
{
    struct placement *placement = calloc(1, sizeof *placement);
    if (!placement)
        return NULL;
    placement->options = options;
    placement->history = history_create(options->index_bytes, TARGETS_MAX);
    placement->holdings = holdings_create(options->holdings_bytes);
    placement->sessions = sessions_create();
    placement->lease_table.options = options;
    placement->lease_table.history = placement->history;
    pthread_mutex_init(&placement->lease_table.lock, NULL);
    if (placement->history && placement->holdings && placement->sessions)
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
    sessions_destroy(placement->sessions);
    free(placement);
}

void placement_pause(struct placement *placement)
{
    pthread_mutex_lock(&placement->lease_table.lock);
}

void placement_resume(struct placement *placement)
{
    pthread_mutex_unlock(&placement->lease_table.lock);
}

void placement_finish_session(struct placement *placement, struct slice id)
{
    uint64_t id_hash = session_id_hash(id);
    pthread_mutex_lock(&placement->lease_table.lock);
    sessions_finish(placement->sessions, id_hash);
    struct last_turn turn = last_turns_take(&placement->last_turns, id_hash);
    pthread_mutex_unlock(&placement->lease_table.lock);
    if (turn.stamp != 0)
        history_spend(placement->history, turn.holder, turn.stamp, turn.tokens);
}

static void follow_hints(struct placement *placement, const struct session *session,
                         struct lease *lease)
{
    lease->is_last_turn = session->is_last_turn;
    if (session->hinted_id == 0)
        return;
    struct last_turn turn = {session->hinted_id, lease->receipt.holder, lease->receipt.stamp,
                             session->is_last_turn ? 0 : lease->prompt_tokens};
    pthread_mutex_lock(&placement->lease_table.lock);
    *last_turns_slot(&placement->last_turns, turn.session_id) = turn;
    pthread_mutex_unlock(&placement->lease_table.lock);
}

void placer_free(struct placer *placer)
{
    buffer_free(&placer->space);
}

static bool make_space(struct placer *placer, size_t count, struct survey *survey)
{
    size_t each = sizeof(struct target *) + sizeof *survey->matches + sizeof *survey->sources +
                  sizeof *survey->query.costs_s + sizeof *survey->candidates;
    buffer_clear(&placer->space);
    if (!buffer_reserve(&placer->space, (count + 1) * each))
        return false;
    survey->targets = (void *)placer->space.data;
    survey->matches = (void *)(survey->targets + count);
    survey->sources = (void *)(survey->matches + count);
    survey->query.costs_s = (void *)(survey->sources + count);
    survey->candidates = (void *)(survey->query.costs_s + count);
    survey->query.candidates = survey->candidates;
    return true;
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

static struct binding_key binding_key_of(const struct placement_request *request)
{
    return (struct binding_key){request->key->session.id_hash, request->pool->model, request->role};
}

static void survey_sessions(struct survey *survey, struct sessions *sessions,
                            const struct placement_request *request)
{
    sessions_expire(sessions, request->now_s - survey->query.options->session_lifetime_s);

    struct binding_key key = binding_key_of(request);
    uint64_t joined = sessions_find(sessions, &key);
    for (size_t i = 0; i < survey->query.count; i++) {
        survey->candidates[i].sessions = sessions_count(sessions, survey->targets[i]);
        survey->candidates[i].has_session = survey->targets[i]->joined == joined;
    }
}

static struct decision explain(const struct placement_request *request, struct choice choice)
{
    struct decision decision = {request->policy->algorithm, choice.kind, choice.reason,
                                choice.reason};
    if (request->is_retry)
        return (struct decision){decision.algorithm, DECISION_RETRY, REASON_BACKEND_ERROR};
    if (request->is_pinned)
        return (struct decision){decision.algorithm, DECISION_PRIMARY, REASON_REQUESTED_ENDPOINT};
    if (request->role != ROLE_WHOLE)
        decision.reason = request->role == ROLE_PREFILL ? REASON_PREFILL : REASON_DECODE;
    return decision;
}

/* PLACEMENT_FULL means that another thread took the chosen target's last room meanwhile. */
static enum placement_result choose_and_reserve(struct placement *placement,
                                                const struct placement_request *request,
                                                struct survey *survey, struct lease *lease)
{
    struct lease_table *lease_table = &placement->lease_table;
    const struct policy *policy = request->policy;
    uint64_t *turn = &request->pool->model->turns[request->role];
    bool has_session = (policy->needs & NEEDS_SESSION_TABLE) && request->key->session.id_hash;
    struct choice choice = {0};
    if (policy->ignores_load)
        choice = policy->choose(&survey->query);

    pthread_mutex_lock(&lease_table->lock);
    if (!policy->ignores_load || (request->hold && request->hold->is_shared)) {
        survey_own_load(survey, lease_table, request);
        survey_windows(survey, request);
    }
    if (!policy->ignores_load) {
        if (request->pool->model->is_adapter)
            survey_adapters(survey, request->pool->model->name_hash);
        survey_forecast(survey, request);
        if (has_session)
            survey_sessions(survey, placement->sessions, request);

        /* A job's lines with one prefix come together, so a copy would serve no later ones. */
        if (!request->hold || !request->hold->is_batch)
            survey->query.sharers = lease_table_sharers(lease_table, survey->branch_hash);
        survey->query.turn = *turn;
        choice = policy->choose(&survey->query);
    }

    survey->chosen = choice.candidate;
    survey->keeps_session = choice.reason == REASON_SESSION_AFFINITY;
    survey_note_return(survey, request);
    survey_note_demand(survey, request);
    if (survey_hold(survey, request)) {
        pthread_mutex_unlock(&lease_table->lock);
        lease->decision = explain(request, choice);
        return PLACEMENT_HELD;
    }

    struct target *target = survey->targets[survey->chosen];
    bool granted =
        target_has_room(placement->options, target) &&
        (survey->ignores_breakers || breaker_admits(&target->engine->breaker, request->now_s));
    if (granted) {
        const struct candidate *chosen = &survey->candidates[survey->chosen];
        *lease = (struct lease){
            .target = target,
            .decision = explain(request, choice),
            .prompt_tokens = survey->query.prompt_tokens,
            .cached_tokens = chosen->cached_tokens,
            .has_doubtful_size = chosen->doubtful_tokens > 0,
            .model = request->pool->model,
            .role = request->role,
            .fingerprint = request->fingerprint,
            .is_pinned = request->is_pinned,
            .keeps_order = placement_keeps_order(placement->options, request->hold),
            .is_background = request->hold && request->hold->is_background,
            .is_flooding = request->hold && request->hold->is_flooding,
            .is_timed =
                request->streamed && (survey->query.objectives.tpot_s > 0 || survey->is_near_limit),
            .is_shared = request->hold && request->hold->is_shared,
            .objectives = survey->query.objectives,
            .may_be_fatal = request->precedent.may_be_fatal,
            .arrived_s = request->hold ? request->hold->arrived_s : request->now_s,
            .stamp = history_clock(placement->history) + 1,
        };
    }
    if (granted && !request->is_dry_run) {
        /* A retry picks among fewer, and would otherwise give its failed engine the next turn. */
        *turn += choice.reason == REASON_ROUND_ROBIN && !request->is_retry && !request->is_pinned;
        double uncached = request->prefilled ? 0 : lease->prompt_tokens - lease->cached_tokens;
        struct lease_terms terms = {survey->branch_hash, request->streamed,
                                    (uint32_t)prefill_work_tokens(&survey->query, uncached),
                                    request->now_s};
        lease_table_grant(lease_table, lease, &terms);
        if (!lease->is_background && (request->hold || request->role != ROLE_WHOLE))
            lease->model->traffic.foreground_s = request->now_s;
        if (policy->plans)
            duty_add(&lease->model->traffic.duty,
                     terms.prefill_tokens * target->load.token_s / (double)request->pool->count,
                     usual_ttft_s(&survey->candidates[survey->chosen]), request->now_s);

        /* A session keeps its engine when one request is sent elsewhere for comparison. */
        _Atomic uint64_t *passed_over = &request->pool->model->passed_over[request->role];
        bool is_diverted = *passed_over != 0 && atomic_exchange(passed_over, 0) != 0;
        if (has_session && !request->is_pinned && !is_diverted) {
            struct binding_key key = binding_key_of(request);
            sessions_bind(placement->sessions, &key, target, request->now_s);
        }
    }
    pthread_mutex_unlock(&lease_table->lock);
    return granted ? PLACEMENT_MADE : PLACEMENT_FULL;
}

/* For a policy that matches a chat's session id whole, that id is one block as long as the chat. */
static const struct routing_key *key_to_match(const struct policy *policy,
                                              const struct routing_key *key,
                                              struct routing_key *stand_in, struct key_block *block)
{
    if (!(policy->needs & NEEDS_CHAT_SESSION) || !key->session.chat)
        return key;

    *block = key->count > 0 ? key->blocks[key->count - 1] : (struct key_block){.fixed_tokens = 1};
    block->hash = key->session.chat;
    *stand_in = (struct routing_key){block, 1, 1, .scope = key->scope};
    return stand_in;
}

void placement_retract(struct placement *placement, const struct policy *policy,
                       const struct routing_key *key, struct lease *lease)
{
    struct routing_key stand_in;
    struct key_block block;
    history_retract(placement->history, key_to_match(policy, key, &stand_in, &block),
                    &lease->receipt);
    lease->receipt = (struct history_receipt){0};
}

static enum placement_result survey_pool(struct placer *placer,
                                         const struct placement_request *request,
                                         const struct pool *pool, const struct routing_key *key,
                                         struct survey *survey)
{
    const struct options *options = placer->placement->options;
    *survey = (struct survey){
        .query.stage = request->prefilled ? STAGE_DECODE : STAGE_WHOLE,
        .query.options = options,
        .query.objectives = placement_objectives(options, request->hold),
        .query.key = request->key,
        .query.tokens_per_byte = request->pool->model->tokens_per_byte,
        .query.length_weight = request->pool->model->traffic.length_weight,
        .query.random = random_next(&placer->random),
        .needs = request->policy->needs,
        .routers = 1 + placer->placement->lease_table.busy_peers,
    };
    if (request->role == ROLE_PREFILL)
        survey->query.stage = STAGE_PREFILL;
    if (request->role == ROLE_DECODE && options->may_skip_prefill)
        survey->needs |= NEEDS_CACHE;
    if ((options->explain_misses || (request->hold && request->hold->is_shared)) &&
        !request->prefilled)
        survey->needs |= NEEDS_CACHE;

    if (!make_space(placer, pool->count, survey))
        return PLACEMENT_NO_MEMORY;
    enum placement_result result = survey_filter(survey, request, pool);
    if (result != PLACEMENT_MADE)
        return result;
    if ((survey->needs & NEEDS_RINGS) && !provide_rings(survey))
        return PLACEMENT_NO_MEMORY;

    survey_look_up(survey, placer, request, key);
    if (request->uncached_tokens_max && !survey_keep_holders(survey, request))
        return PLACEMENT_NO_CANDIDATE;
    if (request->policy->plans && survey->query.stage == STAGE_WHOLE)
        survey_cache_room(survey, placer->placement->history, request);
    survey_foreign_load(survey, request->now_s);
    if (placer->placement->lease_table.outbox)
        survey_unseen_load(survey);
    return PLACEMENT_MADE;
}

enum placement_result place(struct placer *placer, const struct placement_request *request,
                            struct lease *lease)
{
    struct routing_key stand_in;
    struct key_block block;
    const struct routing_key *key = key_to_match(request->policy, request->key, &stand_in, &block);

    hold_release(request->hold, &placer->placement->lease_table);

    struct shortlist shortlist;
    struct survey survey;
    bool is_shortlisted = false;
    enum placement_result result;
    do {
        is_shortlisted = shortlist_draw(&shortlist, placer, request);
        const struct pool *pool = is_shortlisted ? &shortlist.pool : request->pool;
        result = survey_pool(placer, request, pool, key, &survey);
        if (result == PLACEMENT_NO_CANDIDATE && !request->is_dry_run)
            demand_note_no_engine(request);
        if (result != PLACEMENT_MADE)
            return result;
        result = choose_and_reserve(placer->placement, request, &survey, lease);
    } while (result == PLACEMENT_FULL);

    survey_explain(&survey, request, lease);
    lease->reuse = survey_reuse(&survey, placer->placement, request, key);
    if (request->is_dry_run || result == PLACEMENT_HELD) {
        lease->target = NULL;
        return result;
    }

    if (is_shortlisted)
        shortlist_remember(&shortlist, placer, lease->target);
    if (survey.needs & NEEDS_CACHE)
        lease->receipt =
            record_prompt(placer->placement->history, key, lease->target,
                          survey.matches[survey.chosen].holder, survey.query.tokens_per_byte);
    if (lease->receipt.stamp != 0) {
        lease->prompt_hash = key->blocks[key->count - 1].hash;
        follow_hints(placer->placement, &request->key->session, lease);
    }
    if (lease->lease_table->outbox)
        outbox_add_placement(lease->lease_table->outbox, lease,
                             survey.needs & NEEDS_CACHE ? key : NULL, survey.query.tokens_per_byte);
    return PLACEMENT_MADE;
}
