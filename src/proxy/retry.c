/* What follows a failed attempt: another, on an engine that has not failed it, or the bad news. */
#include "proxy/request.h"

#include "base/clock.h"
#include "base/log.h"
#include "metrics/metrics.h"
#include "placement/judge.h"

#include <math.h>

static bool status_is_retryable(const struct options *options, int status)
{
    if (!options->retries_statuses)
        return false;
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

/* An error event comes after the engine has accepted the request, so a server error is a loss. */
static enum verdict verdict_of_reply(const struct leg *leg)
{
    if (leg->error_status == 0)
        return leg->status < 400 && leg->status >= 300 ? VERDICT_REFUSED
                                                       : verdict_of_status(leg->status);
    enum verdict verdict = verdict_of_status(leg->error_status);
    return verdict == VERDICT_ERROR ? VERDICT_LOST : verdict;
}

/* Has the judge weigh the failure, and ends the attempt. */
static struct ruling end_in_failure(struct leg *leg, enum verdict verdict, enum recourse recourse)
{
    struct failed_attempt attempt = {verdict, leg->request->relay.status != 0, recourse};
    struct ruling ruling = judge_failure(&leg->lease, attempt, clock_now_s());
    leg_end_attempt(leg, verdict);
    return ruling;
}

void leg_finish(struct leg *leg)
{
    enum verdict verdict = verdict_of_reply(leg);
    if (leg->lease.target && verdict != VERDICT_SUCCESS)
        end_in_failure(leg, verdict, RECOURSE_NONE);
    else
        leg_end_attempt(leg, verdict);
}

void leg_abandon(struct leg *leg)
{
    if (leg->lease.target && leg->started_s > 0 && !leg->has_output &&
        judge_finds_stall(&leg->lease, leg->started_s, leg->body.length, clock_now_s()))
        end_in_failure(leg, VERDICT_STALLED, RECOURSE_NONE);
}

bool request_report_setback(struct request *request)
{
    struct setback *setback = &request->setback;
    struct held_reply *refusal = setback->refusal;
    setback->refusal = NULL;

    if (refusal) {
        split_free(request);
        leg_end_attempt(&request->leg, VERDICT_NONE);
        relay_held(request, refusal);
    } else if (setback->failure == CALL_FAILURE_NONE) {
        return false;
    } else if (setback->failure == CALL_FAILURE_TIMEOUT) {
        request_fail(request, OUTCOME_TIMEOUT, "the engine timed out: %s", setback->cause);
    } else if (setback->failure == CALL_FAILURE_LOCAL) {
        request_fail(request, OUTCOME_EXHAUSTED, "the router cannot open a connection: %s",
                     setback->cause);
    } else if (call_failed_to_connect(setback->failure)) {
        request_fail(request, OUTCOME_ENGINE_FAILURE, "could not connect to any engine: %s",
                     setback->cause);
    } else {
        request_fail(request, OUTCOME_ENGINE_FAILURE, "the engine did not finish its reply: %s",
                     setback->cause);
    }
    return true;
}

static void after_backoff(void *request)
{
    request_dispatch(request);
}

static double choose_backoff_s(const struct request *request)
{
    const struct options *options = request->proxy->router->options;
    double growth = pow(options->backoff_multiplier, MIN(request->setback.retries, 100));
    double wait_ms = MIN((double)options->backoff_ms * growth, (double)options->backoff_ms_max);
    wait_ms *= 1 + options->backoff_jitter * (2 * random_fraction(&request->proxy->random) - 1);
    return wait_ms / 1000;
}

static void back_off(struct request *request, double wait_s)
{
    struct setback *setback = &request->setback;
    observe_backoff(request, wait_s);
    setback->retries++;

    if (!setback->backoff)
        setback->backoff = alarm_create(request->proxy->loop, after_backoff, request);
    if (setback->backoff)
        alarm_set(setback->backoff, wait_s);
    else
        request_report_setback(request);
}

static bool could_go_elsewhere(const struct leg *leg, double wait_s)
{
    const struct request *request = leg->request;
    const struct options *options = request->proxy->router->options;
    bool can_skip_prefill = leg->role == ROLE_PREFILL && options->decode_fallback;

    return request->relay.status == 0 && !options->disable_retries && !leg->failed.failed &&
           clock_now_s() + wait_s < request->arrived_s + options->request_timeout_s &&
           (can_skip_prefill || leg_has_candidate(leg));
}

static void remember_engine(struct leg *leg)
{
    const struct engine *engine = leg->lease.target->engine;
    buffer_append(&leg->failed, (struct slice){(const char *)&engine, sizeof(struct engine *)});
}

static void count_retry(struct leg *leg)
{
    metrics_count(METRIC_RETRIES, LABELS(leg->request->endpoint->route));
    split_unwind(leg);
}

/* No engine saw the attempt, so another adds nothing to the fleet's load and costs no budget. */
static void connect_elsewhere(struct leg *leg)
{
    remember_engine(leg);
    leg_end_attempt(leg, VERDICT_NONE);
    if (!could_go_elsewhere(leg, 0)) {
        request_report_setback(leg->request);
        return;
    }
    count_retry(leg);
    request_dispatch(leg->request);
}

static void try_elsewhere(struct leg *leg, enum verdict verdict, enum recourse recourse)
{
    struct request *request = leg->request;
    struct router *router = request->proxy->router;
    remember_engine(leg);

    double wait_s = choose_backoff_s(request);
    bool could_go = could_go_elsewhere(leg, wait_s);
    bool has_attempts = request->setback.retries < router->options->retries_max;
    struct ruling ruling =
        end_in_failure(leg, verdict, could_go && has_attempts ? recourse : RECOURSE_NONE);
    if (ruling.should_retry &&
        retry_budget_take(&router->retry_budget, ruling.blames_engine, clock_now_s())) {
        count_retry(leg);
        back_off(request, wait_s);
        return;
    }

    bool was_due = ruling.should_retry || (could_go && recourse == RECOURSE_RETRY);
    if (was_due && router->options->retries_max > 0)
        metrics_count(METRIC_RETRIES_EXHAUSTED, LABELS(request->endpoint->route));
    request_report_setback(request);
}

void leg_failed(void *owner, enum call_failure failure, const char *cause)
{
    struct leg *leg = owner;
    struct request *request = leg->request;
    leg->call = NULL;

    /* The engine has already said what went wrong, and only its closing event is missing. */
    if (leg->error_status != 0 && leg->held) {
        leg->held->whole = true;
        leg_refused(leg);
        return;
    }

    observe_failure(leg, failure, cause);
    if (request->provider) {
        request_failed_at_provider(request, failure, cause);
        return;
    }

    /* An engine's own word is worth more to the client than a later failure to reach another. */
    bool unconnected = call_failed_to_connect(failure);
    if (!unconnected) {
        held_reply_destroy(request->setback.refusal);
        request->setback.refusal = NULL;
    }
    request->setback.failure = failure;
    request->setback.cause = cause;

    if (failure == CALL_FAILURE_LOCAL) {
        request_report_setback(request);
    } else if (unconnected) {
        /* Probes, not the breaker, decide when an unreachable engine is back. */
        engine_not_reached(leg->lease.target->engine, failure == CALL_FAILURE_REFUSED);
        connect_elsewhere(leg);
    } else {
        try_elsewhere(leg, failure == CALL_FAILURE_TIMEOUT ? VERDICT_STALLED : VERDICT_LOST,
                      RECOURSE_RETRY);
    }
}

bool leg_leave_unresponsive(struct leg *leg)
{
    if (!leg || !leg->call || !leg->lease.target || !leg->lease.target->engine->is_unresponsive)
        return false;

    /* A request that has nowhere else to go is better off waiting. */
    const struct request *request = leg->request;
    if (request->setback.retries >= request->proxy->router->options->retries_max ||
        !could_go_elsewhere(leg, 0))
        return false;
    http_call_cancel(leg->call);
    leg_failed(leg, CALL_FAILURE_TIMEOUT, "it gave no output, and was found unhealthy");
    return true;
}

/* A server that fronts only its own ranks numbers them from zero, whatever its metrics say. */
static bool renumber_ranks(const struct leg *leg, const struct held_reply *reply)
{
    struct engine *engine = leg->lease.target->engine;
    if (reply->head.status != 400 || leg->lease.target->rank == NO_RANK ||
        !slice_find(buffer_slice(&reply->body), SLICE("data_parallel_rank")))
        return false;

    int first = leg->lease.target->rank;
    for (size_t i = 1; i < engine->target_count; i++) {
        if (!engine->targets[i]->retired)
            first = MIN(first, engine->targets[i]->rank);
    }
    if (first == 0 || leg->sent_rank != leg->lease.target->rank || leg->attempts > RANKS_MAX)
        return false;
    if (atomic_exchange(&engine->rank_offset, first) != first)
        log_info("engine %s numbers its ranks from zero", engine->url.text);
    return true;
}

void leg_refused(struct leg *leg)
{
    struct request *request = leg->request;
    struct held_reply *reply = leg->held;
    enum verdict verdict = verdict_of_reply(leg);
    leg->held = NULL;
    held_reply_destroy(request->setback.refusal);
    request->setback.refusal = reply;

    if (request->provider) {
        request_report_setback(request);
    } else if (renumber_ranks(leg, reply)) {
        leg_end_attempt(leg, VERDICT_NONE);
        split_unwind(leg);
        request_dispatch(request);
    } else {
        bool is_retryable = leg->error_status != 0
                                ? verdict != VERDICT_REFUSED
                                : status_is_retryable(request->proxy->router->options, leg->status);
        try_elsewhere(leg, verdict, is_retryable ? RECOURSE_RETRY : RECOURSE_IF_SUSPECT);
    }
}
