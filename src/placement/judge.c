#include "placement/judge.h"

#include "base/log.h"
#include "fleet/fleet.h"
#include "metrics/metrics.h"

#include <math.h>

/*
 * Doubt is a running log-likelihood ratio. It weighs "this engine fails half of the requests that
 * its peers would serve" against "this engine fails as often as its peers do". Beside sound peers,
 * six failures in a row make a suspect; beside peers that refuse half of all requests, 25 do.
 */
static const double suspect_doubt = 10;
static const double doubt_max = 20;
static const double doubt_per_success = -0.69;
static const double peers_failure_share_min = 0.1;

/* A suspect that a peer has cleared starts this low, so that a bad client seldom costs a retry. */
static const double cleared_doubt = -30;

/* The weight that an engine's earlier attempts keep at each new one. */
static const double attempt_decay = 0.9;

/* For this long after a fault, an engine cannot be cleared, and its next faults are not logged. */
static const double fault_memory_s = 30;

/* Requests that an engine loses within this time of each other are one event. */
static const double same_event_s = 0.5;

/* The charge for failures falls to nothing over this time, so a recovered engine is soon used. */
static const double charge_life_s = 4;

/* A client's wait is well past the forecast once it is over both of these. */
static const double stall_forecasts = 3;
static const double stall_min_s = 0.75;

/* The first output can race with a death that the prompt caused, but not by this much. */
static const double under_way_s = 0.5;

static const double bytes_per_token = 4;
static const uint32_t failing_breakdowns = 3;
static const double failing_life_s = 10;

/* How the other engines for a request's model and role have been doing. */
struct peers {
    size_t count;
    double failure_share;
    bool are_serving; /* One has taken on work since the engine came into doubt. */
};

static const struct pool *find_pool(const struct fleet_view *view, const struct lease *lease)
{
    const struct pool *pool = fleet_view_find(view, slice_of(lease->model->name));
    return pool && pool->count > 0 ? pool : &view->everyone;
}

static struct peers survey_peers(const struct pool *pool, const struct lease *lease)
{
    const struct engine *engine = lease->target->engine;
    struct peers peers = {0};
    struct mean of_all = {.sum = peers_failure_share_min, .weight = 1};
    struct mean of_serving = of_all;
    bool has_any_served = false;
    for (size_t i = 0; i < pool->count; i++) {
        const struct target *target = pool->targets[i];
        const struct engine *peer = target->engine;
        if (peer == engine || !peer->healthy || !(peer->roles >> lease->role & 1))
            continue;
        peers.count++;
        if (peer->breaker.state != BREAKER_CLOSED)
            continue;
        of_all.sum += peer->record.failures;
        of_all.weight += peer->record.attempts;
        peers.are_serving |= target->load.in_flight > 0;
        if (peer->record.served_s > engine->record.doubted_s) {
            of_serving.sum += peer->record.failures;
            of_serving.weight += peer->record.attempts;
            has_any_served = peers.are_serving = true;
        }
    }

    /* Peers that serve nothing may be broken in the same way, and would make that look normal. */
    struct mean share = has_any_served ? of_serving : of_all;
    peers.failure_share = MAX(share.sum / share.weight, peers_failure_share_min);
    return peers;
}

static void count_attempt(struct track_record *record, bool has_failed)
{
    record->attempts = record->attempts * attempt_decay + 1;
    record->failures = record->failures * attempt_decay + has_failed;
}

double judge_failure_charge(const struct target *target, double now_s)
{
    /* Failures from before the engine returned were those of an earlier process. */
    const struct load *load = &target->load;
    if (load->failures == 0 || load->failed_s < target->engine->returned_s)
        return 0;
    return load->failures * MAX(1 - MAX(now_s - load->failed_s, 0) / charge_life_s, 0);
}

static void change_charge(struct target *target, double failures, double now_s)
{
    target->load.failures = MAX(judge_failure_charge(target, now_s) + failures, 0);
    target->load.failed_s = now_s;
}

static bool is_same_event(const struct failure *failure, double earlier_s)
{
    return failure->verdict == VERDICT_LOST && failure->sent_s <= earlier_s &&
           fabs(failure->ended_s - earlier_s) < same_event_s;
}

static enum fault fault_of(const struct failure *failure)
{
    if (failure->had_output)
        return FAULT_BROKEN_REPLY;
    if (failure->verdict == VERDICT_STALLED)
        return FAULT_STALL;
    return failure->verdict == VERDICT_REFUSED ? FAULT_REFUSAL : FAULT_ERROR;
}

static void blame_engine(struct target *target, struct failure *failure,
                         const struct options *options, double now_s)
{
    struct engine *engine = target->engine;
    struct track_record *record = &engine->record;
    failure->is_counted = true;
    if (failure->verdict == VERDICT_BUSY || is_same_event(failure, record->fault_s))
        return;

    if (failure->verdict == VERDICT_REFUSED) {
        if (record->warned_s == 0 || now_s > record->warned_s + fault_memory_s) {
            record->warned_s = now_s;
            log_warning("engine %s refuses requests that its peers accept: compare its model and "
                        "flags with theirs",
                        engine->url.text);
        }
        record->doubt = MAX(record->doubt, suspect_doubt);
    }
    if (!failure->is_charged)
        change_charge(target, 1, now_s);
    failure->is_charged = true;
    record->fault_s = failure->ended_s;
    metrics_count(METRIC_ENGINE_FAULTS, LABELS(engine->url.text, verdict_name(failure->verdict)));

    /* The proof may come late, and a success in the meantime has already ended the streak. */
    if (failure->ended_s >= record->finished_s)
        breaker_count_fault(engine, options, fault_of(failure), now_s);
}

/* The request has failed on a peer too, so whatever this failure cost the engine is given back. */
static void clear_engine(struct target *target, struct failure *failure, double now_s)
{
    struct track_record *record = &target->engine->record;
    if (failure->is_charged)
        change_charge(target, -1, now_s);
    if (failure->was_trial)
        breaker_void_trial(target->engine, now_s);

    bool is_unblemished = record->fault_s == 0 || now_s > record->fault_s + fault_memory_s;
    record->doubt =
        failure->was_suspect && is_unblemished ? cleared_doubt : record->doubt - failure->doubt;
    failure->doubt = 0;
    failure->is_charged = failure->was_trial = false;
}

/* NULL if the target has left the fleet. */
static struct target *find_target(const struct fleet_view *view, const struct failure *failure)
{
    struct target *target = pool_find(&view->everyone, failure->slot);
    return target && target->joined == failure->joined ? target : NULL;
}

static bool fail_alike(const struct failure *one, const struct failure *other)
{
    if (one->engine_id == other->engine_id || !one->is_evidence)
        return false;
    if (verdict_is_breakdown(one->verdict))
        return verdict_is_breakdown(other->verdict);
    return one->verdict == VERDICT_REFUSED && other->verdict == VERDICT_REFUSED;
}

/* Returns whether an engine in good standing has already failed the request in the same way. */
static bool compare_with_earlier(const struct fleet_view *view, struct failures *earlier,
                                 const struct failure *failure)
{
    bool is_shared = false;
    for (uint32_t i = 0; earlier && i < earlier->count; i++) {
        struct failure *other = &earlier->items[i];
        if (!fail_alike(other, failure))
            continue;
        is_shared |= !other->was_suspect;

        struct target *target = find_target(view, other);
        if (target && !failure->was_suspect && !other->is_counted)
            clear_engine(target, other, failure->ended_s);
    }
    return is_shared;
}

static void add_doubt(struct track_record *record, struct failure *failure,
                      const struct peers *peers)
{
    if (record->doubt <= 0)
        record->doubted_s = failure->sent_s;
    double share = MIN(peers->failure_share, 1);
    failure->doubt = MIN(log((1 + share) / 2 / share), doubt_max - record->doubt);
    record->doubt += failure->doubt;
}

static bool is_suspect(const struct engine *engine, const struct peers *peers)
{
    return peers->count > 0 && (engine->breaker.state != BREAKER_CLOSED ||
                                (engine->record.doubt >= suspect_doubt && peers->are_serving));
}

/* For a failure that no peer will be compared on. */
static bool is_fault_by_itself(const struct failure *failure, const struct peers *peers,
                               const struct options *options)
{
    if (failure->was_suspect)
        return true;
    if (options->breaker_counts_server_errors)
        return verdict_is_breakdown(failure->verdict);
    return (failure->verdict == VERDICT_LOST || failure->verdict == VERDICT_STALLED) &&
           peers->count > 0 && peers->failure_share < 0.5;
}

/* A refusal fails a trial only if refusals are what the engine is on trial for. */
static void judge_trial(struct lease *lease, const struct failure *failure, double now_s)
{
    struct engine *engine = lease->target->engine;
    if (verdict_is_breakdown(failure->verdict) ||
        (failure->verdict == VERDICT_REFUSED && engine->breaker.fault == FAULT_REFUSAL)) {
        breaker_fail_trial(engine, lease->lease_table->options, now_s);
        lease->is_trial = false;
    } else if (failure->verdict == VERDICT_BUSY) {
        breaker_put_off_trial(engine, now_s);
        lease->is_trial = false;
    }
}

static struct ruling weigh_evidence(struct lease *lease, struct failure *failure,
                                    enum recourse recourse, const struct fleet_view *view)
{
    struct lease_table *lease_table = lease->lease_table;
    struct target *target = lease->target;
    struct track_record *record = &target->engine->record;
    double now_s = failure->ended_s;
    bool is_repeat = is_same_event(failure, record->failed_s);

    struct peers peers = survey_peers(find_pool(view, lease), lease);
    failure->was_suspect = is_suspect(target->engine, &peers);
    failure->doubted_s = record->doubted_s;
    if (!is_repeat)
        count_attempt(record, true);

    struct failures *earlier = failure_log_find(&lease_table->failures, lease->fingerprint, now_s);
    if (compare_with_earlier(view, earlier, failure))
        return (struct ruling){.should_retry = recourse == RECOURSE_RETRY,
                               .blames_request = now_s < record->served_s + failing_life_s};

    if (!is_repeat && peers.count > 0)
        add_doubt(record, failure, &peers);
    if (!is_repeat && (failure->verdict != VERDICT_REFUSED || failure->was_suspect)) {
        change_charge(target, 1, now_s);
        failure->is_charged = true;
    }
    if (lease->is_trial)
        judge_trial(lease, failure, now_s);

    /* While one engine draws every request, no peer has a record to compare it with. */
    if (record->doubt >= suspect_doubt && !failure->was_suspect)
        lease->model->passed_over[lease->role] = failure->engine_id;

    struct ruling ruling = {
        .should_retry =
            recourse == RECOURSE_RETRY || (recourse == RECOURSE_IF_SUSPECT && failure->was_suspect),
        .blames_engine = failure->was_suspect || failure->verdict == VERDICT_STALLED ||
                         failure->verdict == VERDICT_LOST,
    };
    if (!ruling.should_retry && is_fault_by_itself(failure, &peers, lease_table->options))
        blame_engine(target, failure, lease_table->options, now_s);
    return ruling;
}

/* An engine that was drained, or removed while it was well, is about to be stopped on purpose. */
static bool is_leaving(const struct target *target, const struct fleet_view *view)
{
    bool is_removed = view && pool_find(&view->everyone, target->slot) != target;
    return target->engine->drained || (is_removed && !target->engine->is_down);
}

/* An engine that was already failing other requests when it got this one was not harmed by it. */
static enum aftermath foresee_aftermath(const struct lease *lease, struct failed_attempt attempt,
                                        const struct fleet_view *view)
{
    if (!verdict_is_breakdown(attempt.verdict) || attempt.was_aborted ||
        is_leaving(lease->target, view))
        return AFTERMATH_HARMLESS;

    const struct track_record *record = &lease->target->engine->record;
    bool was_broken = record_may_be_dying(record) && record->broken_s < lease->granted_s &&
                      lease->granted_s < record->broken_s + failing_life_s;
    return was_broken ? AFTERMATH_HARMLESS : AFTERMATH_UNKNOWN;
}

struct ruling judge_failure(struct lease *lease, struct failed_attempt attempt, double now_s)
{
    struct target *target = lease->target;
    struct track_record *record = &target->engine->record;
    struct fleet_view *view = fleet_view(target->engine->fleet);
    struct ruling ruling = {.should_retry = attempt.recourse == RECOURSE_RETRY};

    pthread_mutex_lock(&lease->lease_table->lock);
    struct failure failure = {
        .slot = target->slot,
        .joined = target->joined,
        .engine_id = engine_id(target->engine),
        .verdict = attempt.verdict,
        .aftermath = foresee_aftermath(lease, attempt, view),
        .sent_s = lease->granted_s,
        .ended_s = now_s,
        .had_output = attempt.had_output,
        .was_under_way = attempt.had_output && lease->first_token_s > 0 &&
                         now_s > lease->first_token_s + under_way_s,
        .was_trial = lease->is_trial,
        .is_evidence = view && !lease->is_pinned,
    };
    if (failure.is_evidence) {
        ruling = weigh_evidence(lease, &failure, attempt.recourse, view);
        record->failed_s = now_s;
    }
    if (verdict_is_breakdown(attempt.verdict)) {
        if (!record_may_be_dying(record) || now_s > record->broken_s + failing_life_s / 2)
            record->broken_s = now_s;
        record->breakdowns++;
    }
    if (lease->fingerprint != 0)
        failure_log_add(&lease->lease_table->failures, lease->fingerprint, &failure);
    pthread_mutex_unlock(&lease->lease_table->lock);

    fleet_view_release(view);
    return ruling;
}

bool judge_is_failing(const struct engine *engine, double now_s)
{
    const struct track_record *record = &engine->record;
    return record->breakdowns >= failing_breakdowns && now_s < record->broken_s + failing_life_s;
}

/* The engine must first finish the oldest prompt that it has, which may be longer than this one. */
static double forecast_output_s(const struct lease *lease, const struct pool *pool,
                                size_t body_bytes)
{
    const struct load *load = &lease->target->load;
    const struct lease *oldest = CONTAINER_OF(load->prefills.next, struct lease, prefill);
    double tokens = lease->prompt_tokens > 0 ? lease->prompt_tokens - lease->cached_tokens
                                             : (double)body_bytes / bytes_per_token;
    tokens = MAX(tokens, oldest->prompt_tokens - oldest->cached_tokens);
    double token_s = MAX(load->token_s, pace_usual(pool->targets, pool->count).value);
    if (lease->streamed)
        return tokens * token_s;

    /* A reply that is not streamed shows nothing until it is whole, so only others foretell it. */
    struct mean latency_s = {0};
    for (size_t i = 0; i < pool->count; i++) {
        if (!(pool->targets[i]->engine->roles >> lease->role & 1))
            continue;
        latency_s.sum += pool->targets[i]->load.latency_s.sum;
        latency_s.weight += pool->targets[i]->load.latency_s.weight;
    }
    return latency_s.weight > 0 ? tokens * token_s + latency_s.sum / latency_s.weight : INFINITY;
}

enum stall judge_stall(const struct lease *lease, double sent_s, size_t body_bytes, double now_s)
{
    const struct engine *engine = lease->target->engine;
    double quiet_s = now_s - MAX(sent_s, engine->record.output_s);
    if (!lease->prefilling || quiet_s < stall_min_s)
        return STALL_NONE;

    struct fleet_view *view = fleet_view(engine->fleet);
    if (!view)
        return STALL_NONE;
    pthread_mutex_lock(&lease->lease_table->lock);
    bool has_finished_any = engine->record.finished_s > sent_s;
    double forecast_s = forecast_output_s(lease, find_pool(view, lease), body_bytes);
    pthread_mutex_unlock(&lease->lease_table->lock);
    fleet_view_release(view);

    if (has_finished_any)
        return STALL_NONE;
    if (isinf(forecast_s))
        return STALL_POSSIBLE;
    return quiet_s > stall_forecasts * forecast_s ? STALL_FOUND : STALL_NONE;
}

static void blame_earlier_engines(const struct lease *lease, struct failures *earlier,
                                  bool is_whole, double now_s)
{
    const struct engine *engine = lease->target->engine;
    struct fleet_view *view = fleet_view(engine->fleet);
    for (uint32_t i = 0; view && i < earlier->count; i++) {
        struct failure *failure = &earlier->items[i];

        /* This attempt has yet to get past the point at which that one failed. */
        if (failure->had_output && !is_whole)
            continue;
        struct target *target = find_target(view, failure);
        if (target && target->engine != engine && failure->is_evidence && !failure->is_counted)
            blame_engine(target, failure, lease->lease_table->options, now_s);
    }
    fleet_view_release(view);
}

void judge_success(struct lease *lease, bool is_whole, double now_s)
{
    struct lease_table *lease_table = lease->lease_table;
    struct engine *engine = lease->target->engine;
    struct track_record *record = &engine->record;
    record->served_s = now_s;
    record->output_s = now_s;

    struct failures *earlier = failure_log_find(&lease_table->failures, lease->fingerprint, now_s);
    if (earlier)
        blame_earlier_engines(lease, earlier, is_whole, now_s);

    /* First output settles a trial, unless replies that break off are what it is looking for. */
    if (is_whole || (lease->is_trial && engine->breaker.fault != FAULT_BROKEN_REPLY)) {
        breaker_count_success(engine, lease_table->options, lease->is_trial, now_s);
        if (lease->is_trial)
            lease->target->load.failures = record->doubt = 0;
        lease->is_trial = false;
    }
    if (!is_whole)
        return;

    if (earlier)
        failure_log_forget(&lease_table->failures, lease->fingerprint);
    record->finished_s = now_s;
    if (record->breakdowns > 0)
        record->breakdowns = 0;
    record->doubt = MAX(record->doubt + doubt_per_success, MIN(record->doubt, 0));
    count_attempt(record, false);

    /* A few failures among many successes should move no conversation. */
    lease->target->load.failures /= 2;
}

void judge_end(struct lease *lease, double now_s)
{
    struct engine *engine = lease->target->engine;
    if (lease->is_trial && engine->breaker.state == BREAKER_HALF_OPEN)
        breaker_void_trial(engine, now_s);
    if (lease->may_be_fatal)
        engine->record.risky_requests--;
}
