/* What follows a failed attempt: another, on an engine that has not failed it, or the bad news. */
#include "proxy/request.h"

#include "base/clock.h"
#include "base/log.h"
#include "metrics/metrics.h"

#include <math.h>

bool status_is_retryable(const struct request *request, int status)
{
    /* In production-stack any status is final, and only those who ask for more get more. */
    const struct options *options = request->proxy->router->options;
    if (options->disable_retries ||
        (options->dialect == DIALECT_PRODUCTION_STACK && !options->given[OPTION_attempts_max]))
        return false;
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

static int64_t retries_allowed(const struct options *options)
{
    if (options->given[OPTION_reroutes_max])
        return options->reroutes_max;

    /* In a split fleet a dead engine must not take the other leg's work with it. */
    bool asked = options->given[OPTION_attempts_max] || options->split;
    return options->dialect == DIALECT_VLLM_ROUTER || asked ? options->attempts_max - 1 : 0;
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
    } else if (setback->failure == HTTP_FAILURE_NONE) {
        return false;
    } else if (setback->failure == HTTP_FAILURE_TIMEOUT) {
        request_fail(request, OUTCOME_TIMEOUT, "the engine timed out: %s", setback->cause);
    } else if (setback->failure == HTTP_FAILURE_LOCAL) {
        request_fail(request, OUTCOME_EXHAUSTED, "the router cannot open a connection: %s",
                     setback->cause);
    } else if (http_failed_to_connect(setback->failure)) {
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

/* `harmless` means that no engine saw the attempt, so another adds nothing to the fleet's load. */
static void try_elsewhere(struct leg *leg, enum verdict verdict, bool harmless)
{
    struct request *request = leg->request;
    struct router *router = request->proxy->router;
    const struct engine *engine = leg->lease.target->engine;
    buffer_append(&leg->failed, (struct slice){(const char *)&engine, sizeof(struct engine *)});
    leg_end_attempt(leg, verdict);

    double wait_s = harmless ? 0 : choose_backoff_s(request);
    if (!could_go_elsewhere(leg, wait_s)) {
        request_report_setback(request);
        return;
    }

    struct labels route = LABELS(request->endpoint->route);
    if (!harmless && (request->setback.retries >= retries_allowed(router->options) ||
                      !retry_budget_take(&router->retry_budget, clock_now_s()))) {
        if (retries_allowed(router->options) > 0)
            metrics_count(METRIC_RETRIES_EXHAUSTED, route);
        request_report_setback(request);
        return;
    }

    metrics_count(METRIC_RETRIES, route);
    split_unwind(leg);
    if (harmless)
        request_dispatch(request);
    else
        back_off(request, wait_s);
}

void leg_failed(void *owner, enum http_failure failure, const char *cause)
{
    struct leg *leg = owner;
    struct request *request = leg->request;
    struct engine *engine = leg->lease.target->engine;

    observe_failure(leg, failure, cause);

    /* An engine's own word is worth more to the client than a later failure to reach another. */
    bool unconnected = http_failed_to_connect(failure);
    if (!unconnected) {
        held_reply_destroy(request->setback.refusal);
        request->setback.refusal = NULL;
    }
    request->setback.failure = failure;
    request->setback.cause = cause;
    leg->call = NULL;

    /* Probes, not the breaker, decide when an unreachable engine is back. */
    if (unconnected)
        engine_not_reached(engine, failure == HTTP_FAILURE_REFUSED);
    if (failure == HTTP_FAILURE_LOCAL)
        request_report_setback(request);
    else
        try_elsewhere(leg, unconnected ? VERDICT_NONE : VERDICT_FAILURE, unconnected);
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
    enum verdict verdict = verdict_of_status(reply->head.status);
    leg->held = NULL;
    held_reply_destroy(request->setback.refusal);
    request->setback.refusal = reply;

    if (status_is_retryable(request, reply->head.status)) {
        try_elsewhere(leg, verdict, false);
    } else if (renumber_ranks(leg, reply)) {
        leg_end_attempt(leg, VERDICT_NONE);
        split_unwind(leg);
        request_dispatch(request);
    } else {
        leg_end_attempt(leg, verdict);
        request_report_setback(request);
    }
}
