/* What follows an attempt: its verdict and, after a failure, another attempt or the bad news. */
#include "proxy/steps.h"

#include "api/errors.h"
#include "base/clock.h"
#include "base/log.h"
#include "metrics/metrics.h"
#include "placement/judge.h"
#include "placement/quarantine.h"
#include "proxy/continuation/continuation.h"
#include "proxy/model_route.h"
#include "proxy/split.h"

#include <math.h>

/* A call's timer goes by its loop's clock, which lags, so the timer may end this much too soon. */
static const double deadline_slack_s = 0.5;

/* After a breakdown, a request waits for this multiple of its time there, up to the limit. */
static const double separation_stays = 2;
static const double separation_max_s = 1;

/* Engines that are stopped together go one by one, and a quicker retry would seem to kill two. */
static const double loss_pause_s = 0.1;

/* An error event comes after the engine has accepted the request, so a server error is a loss. */
static enum verdict verdict_of(const struct attempt *attempt)
{
    if (attempt->failure != CALL_FAILURE_NONE)
        return attempt->failure == CALL_FAILURE_TIMEOUT ? VERDICT_STALLED : VERDICT_LOST;
    if (attempt->error_status == 0)
        return attempt->status / 100 == 3 ? VERDICT_REFUSED : verdict_of_status(attempt->status);
    enum verdict verdict = verdict_of_status(attempt->error_status);
    return verdict == VERDICT_ERROR ? VERDICT_LOST : verdict;
}

/* Whether the engine has kept the attempt waiting for much longer than its work explains. */
static enum stall find_stall(const struct leg *leg)
{
    if (!leg->lease.target || leg->attempt.has_output)
        return STALL_NONE;
    return judge_stall(&leg->lease, leg->attempt.started_s, leg->body.length, clock_now_s());
}

/* A long reply, a slow client or a wait in the queue can use up the time for the whole request. */
static bool ran_out_of_time(const struct leg *leg)
{
    return leg->attempt.failure == CALL_FAILURE_TIMEOUT &&
           clock_now_s() + deadline_slack_s >= request_deadline_s(leg->request);
}

/* For a wait that the engine did not end. Returns whether it counts against the engine. */
static bool weigh_wait(const struct leg *leg)
{
    enum stall stall = find_stall(leg);
    if (stall == STALL_POSSIBLE)
        quarantine_avoid_engine(&leg->lease, clock_now_s());
    return stall == STALL_FOUND;
}

/* Has the judge weigh any failure of an engine, and ends the attempt. */
static struct ruling end_attempt(struct leg *leg, enum verdict verdict, enum recourse recourse)
{
    struct ruling ruling = {0};
    bool had_output = leg->request->reply.status != 0 && leg->attempt.has_output;
    struct failed_attempt failure = {verdict, had_output, recourse, leg->attempt.was_aborted};
    if (leg->lease.target && verdict != VERDICT_SUCCESS &&
        (!ran_out_of_time(leg) || weigh_wait(leg)))
        ruling = judge_failure(&leg->lease, failure, clock_now_s());
    leg_end_attempt(leg, verdict);
    return ruling;
}

enum outcome end_relayed_attempt(struct request *request)
{
    end_attempt(&request->leg, verdict_of(&request->leg.attempt), RECOURSE_NONE);
    return outcome_of_status(MAX(request->reply.status, request->reply.error_status));
}

enum outcome end_abandoned_attempt(struct request *request)
{
    /* The official clients hang up at a closing or error event, before the reply has ended. */
    readers_finish(request, request->reply.said_done);
    if (request->reply.said_done || request->reply.error_status != 0)
        return end_relayed_attempt(request);

    /* While the prefill is under way, the decode engine cannot be expected to make progress. */
    struct leg *prefill = split_open_prefill(request);
    struct leg *leg = prefill ? prefill : &request->leg;
    if (leg->attempt.call && weigh_wait(leg))
        end_attempt(leg, VERDICT_STALLED, RECOURSE_NONE);
    return OUTCOME_CLIENT_LEFT;
}

/* A request that an engine has failed on may be at fault, so it is kept from other models. */
static bool fall_back(struct request *request)
{
    const struct setback *setback = &request->routing.setback;
    if (setback->refusal)
        return setback->is_for_load && model_route_fall_back(request, CHOICE_OVERLOAD);
    return call_failed_to_connect(setback->failure) &&
           model_route_fall_back(request, CHOICE_NO_ENGINE);
}

enum step report_setback(struct request *request)
{
    struct setback *setback = &request->routing.setback;
    if (fall_back(request))
        return STEP_GO_ON;
    if (setback->refusal && request_move(request))
        return request_fail(
            request, OUTCOME_ENGINE_FAILURE,
            "the engine did not finish its reply, and another refused to continue it");
    if (setback->refusal) {
        split_free(request);
        leg_end_attempt(&request->leg, VERDICT_NONE);
        return relay_offer(request, held_reply_take(&setback->refusal));
    }

    const char *cause = setback->cause;
    bool is_late = setback->failure == CALL_FAILURE_TIMEOUT;
    enum outcome outcome = is_late ? OUTCOME_TIMEOUT : OUTCOME_ENGINE_FAILURE;
    if (setback->failure == CALL_FAILURE_LOCAL)
        return request_fail(request, OUTCOME_EXHAUSTED, "the router cannot open a connection: %s",
                            cause);
    if (request->provider)
        return request_fail(request, outcome, "the provider %s %s: %s", request->provider->name,
                            is_late ? "timed out" : "failed", cause);
    if (call_failed_to_connect(setback->failure))
        return request_fail(request, outcome, "could not connect to any engine: %s", cause);
    return request_fail(request, outcome, "the engine %s: %s",
                        is_late ? "timed out" : "did not finish its reply", cause);
}

static double choose_backoff_s(const struct request *request)
{
    const struct options *options = request_options(request);
    double growth = pow(options->backoff_multiplier, MIN(request->routing.setback.retries, 100));
    double wait_ms = MIN((double)options->backoff_ms * growth, (double)options->backoff_ms_max);
    wait_ms *= 1 + options->backoff_jitter * (2 * random_fraction(&request->proxy->random) - 1);
    return wait_ms / 1000;
}

/*
 * A request that brings an engine down mostly does so at once, and takes along those that had been
 * there for longer. They wait for longer too, so that it meets its next engine without them, and
 * they are not quarantined with it.
 */
static double choose_separation_s(const struct leg *leg)
{
    enum verdict verdict = verdict_of(&leg->attempt);
    if (verdict != VERDICT_LOST && verdict != VERDICT_ERROR)
        return 0;
    double longest_s =
        MIN(separation_max_s, (double)request_options(leg->request)->backoff_ms_max / 1000);
    double pause_s = leg->attempt.failure != CALL_FAILURE_NONE ? loss_pause_s : 0;
    return MIN(pause_s + separation_stays * (clock_now_s() - leg->attempt.started_s), longest_s);
}

static bool could_try_again(const struct request *request, double wait_s)
{
    return (request->reply.status == 0 || request_move(request)) &&
           clock_now_s() + wait_s < request_deadline_s(request);
}

static bool could_go_elsewhere(const struct leg *leg, double wait_s)
{
    const struct options *options = request_options(leg->request);
    bool can_skip_prefill = leg->role == ROLE_PREFILL && options->decode_fallback;
    return could_try_again(leg->request, wait_s) && !options->disable_retries &&
           !leg->failed.failed && (can_skip_prefill || leg_has_candidate(leg));
}

static bool has_attempts_left(const struct request *request)
{
    return request->routing.setback.retries < request_options(request)->retries_max;
}

/* A request that has nowhere else to go is better off waiting. */
bool leg_should_move(const struct leg *leg)
{
    return leg->attempt.call && leg->lease.target && leg->lease.target->engine->is_unresponsive &&
           has_attempts_left(leg->request) && could_go_elsewhere(leg, 0);
}

void leg_remember_engine(struct leg *leg)
{
    const struct engine *engine = leg->lease.target->engine;
    buffer_append(&leg->failed, (struct slice){(const char *)&engine, sizeof(struct engine *)});
}

static void begin_retry(struct leg *leg)
{
    metrics_count(METRIC_RETRIES, LABELS(leg->request->endpoint->route));
    split_unwind(leg);
}

/* No engine saw the attempt, so another adds nothing to the fleet's load and costs no budget. */
static enum step connect_elsewhere(struct leg *leg)
{
    /* Probes, not the breaker, decide when an unreachable engine is back. */
    engine_not_reached(leg->lease.target->engine, leg->attempt.failure == CALL_FAILURE_REFUSED);
    leg_remember_engine(leg);
    leg_end_attempt(leg, VERDICT_NONE);
    if (!could_go_elsewhere(leg, 0))
        return report_setback(leg->request);
    begin_retry(leg);
    return STEP_GO_ON;
}

static enum recourse recourse_of(const struct attempt *attempt, const struct options *options)
{
    int status = attempt->status;
    bool is_passing =
        status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
    bool is_retried = attempt->failure != CALL_FAILURE_NONE || attempt->error_status != 0
                          ? verdict_of(attempt) != VERDICT_REFUSED
                          : options->retries_statuses && is_passing;
    return is_retried ? RECOURSE_RETRY : RECOURSE_IF_SUSPECT;
}

/* Engines that die together hold more streams than any budget, so each stream may move once. */
static bool is_first_break(const struct leg *leg)
{
    const struct request *request = leg->request;
    return request_move(request) && request->continuation->breaks == 1 &&
           request->routing.setback.retries == 0;
}

static enum step try_elsewhere(struct leg *leg)
{
    struct request *request = leg->request;
    struct router *router = request->proxy->router;
    leg_remember_engine(leg);

    double wait_s = choose_backoff_s(request);
    double separation_s = choose_separation_s(leg);
    if (could_try_again(request, 2 * separation_s))
        wait_s = MAX(wait_s, separation_s);
    enum recourse recourse = could_go_elsewhere(leg, wait_s)
                                 ? recourse_of(&leg->attempt, router->options)
                                 : RECOURSE_NONE;
    bool is_free = is_first_break(leg);
    struct ruling ruling = end_attempt(leg, verdict_of(&leg->attempt),
                                       has_attempts_left(request) ? recourse : RECOURSE_NONE);
    struct setback *setback = &request->routing.setback;
    if (ruling.blames_request && setback->blamed_engine)
        retry_budget_forgive(&router->retry_budget);
    setback->blamed_engine = ruling.blames_engine;

    if (ruling.should_retry &&
        (is_free ||
         retry_budget_take(&router->retry_budget, ruling.blames_engine, clock_now_s()))) {
        begin_retry(leg);
        observe_backoff(request, wait_s);
        setback->retries++;
        return wait_for_alarm(request, wait_s);
    }

    if ((ruling.should_retry || recourse == RECOURSE_RETRY) && router->options->retries_max > 0)
        metrics_count(METRIC_RETRIES_EXHAUSTED, LABELS(request->endpoint->route));
    return report_setback(request);
}

/* A provider is asked again at once, but only if it gave no reply at all. */
static enum step try_provider_again(struct leg *leg)
{
    struct request *request = leg->request;
    bool is_retried = leg->attempt.failure != CALL_FAILURE_NONE &&
                      leg->attempts <= request->provider->retries_max &&
                      could_try_again(request, 0);
    leg_end_attempt(leg, VERDICT_NONE);
    return is_retried ? STEP_GO_ON : report_setback(request);
}

/* A server that fronts only its own ranks numbers them from zero, whatever its metrics say. */
static bool renumber_ranks(const struct leg *leg, const struct held_reply *refusal)
{
    const struct target *target = leg->lease.target;
    struct engine *engine = target->engine;
    if (!refusal || refusal->head.status != 400 || target->rank == NO_RANK ||
        !slice_find(buffer_slice(&refusal->body), SLICE("data_parallel_rank")))
        return false;

    int first = target->rank;
    for (size_t i = 1; i < engine->target_count; i++) {
        if (!engine->targets[i]->retired)
            first = MIN(first, engine->targets[i]->rank);
    }
    if (first == 0 || leg->attempt.sent_rank != target->rank || leg->attempts > RANKS_MAX)
        return false;
    if (atomic_exchange(&engine->rank_offset, first) != first)
        log_info("engine %s numbers its ranks from zero", engine->url.text);
    return true;
}

/* The engine judges a prompt's length, where we only estimate it, and another may take more. */
static bool needs_longer_context(const struct leg *leg, const struct held_reply *refusal)
{
    struct request *request = leg->request;
    uint32_t context_tokens = leg->lease.target->engine->context_tokens;
    if (!refusal || verdict_of(&leg->attempt) != VERDICT_REFUSED ||
        context_tokens <= request->routing.refused_context_tokens ||
        !api_error_is_context_length(buffer_slice(&refusal->body)))
        return false;

    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    const struct pool *pool = view ? request_pool(request, view) : NULL;
    bool has_longer = pool && pool->context_tokens > context_tokens;
    fleet_view_release(view);
    return has_longer;
}

/* The refusal cost its engine no prefill, so this attempt needs neither a pause nor the budget. */
static enum step try_longer_context(struct leg *leg)
{
    leg->request->routing.refused_context_tokens = leg->lease.target->engine->context_tokens;
    leg_remember_engine(leg);
    leg_end_attempt(leg, VERDICT_REFUSED);
    if (!could_go_elsewhere(leg, 0))
        return report_setback(leg->request);
    begin_retry(leg);
    return STEP_GO_ON;
}

static void note_setback(struct setback *setback, struct attempt *attempt)
{
    /* An engine's own word is worth more to the client than a later failure to reach another. */
    if (!call_failed_to_connect(attempt->failure))
        held_reply_destroy(held_reply_take(&setback->refusal));
    if (attempt->failure == CALL_FAILURE_NONE) {
        setback->refusal = held_reply_take(&attempt->held);
        setback->is_for_load = verdict_of(attempt) == VERDICT_BUSY;
    }
    setback->failure = attempt->failure;
    setback->cause = attempt->cause;
}

enum step step_retry(struct request *request)
{
    struct leg *leg = request->failed_leg;
    request->failed_leg = NULL;
    if (leg->attempt.is_misfit)
        return move_retry_misfit(leg);
    if (request->reply.status != 0 && !request_move(request) && !ran_out_of_time(leg))
        move_after_break(request);
    note_setback(&request->routing.setback, &leg->attempt);

    /* An engine that answered with an error, or never got the prompt, has not cached it. */
    enum call_failure failure = leg->attempt.failure;
    if (!request->provider && (failure == CALL_FAILURE_NONE || failure == CALL_FAILURE_LOCAL ||
                               call_failed_to_connect(failure)))
        placement_retract(request->proxy->router->placement, leg->policy,
                          &request->input.inspection.key, &leg->lease);

    if (failure == CALL_FAILURE_LOCAL)
        return report_setback(request);
    if (request->provider)
        return try_provider_again(leg);
    if (call_failed_to_connect(failure))
        return connect_elsewhere(leg);
    if (needs_longer_context(leg, request->routing.setback.refusal))
        return try_longer_context(leg);
    if (!renumber_ranks(leg, request->routing.setback.refusal))
        return try_elsewhere(leg);

    leg_end_attempt(leg, VERDICT_NONE);
    split_unwind(leg);
    return STEP_GO_ON;
}
