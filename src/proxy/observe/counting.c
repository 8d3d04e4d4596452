/* What is recorded of each attempt and request. Many more series are derived from these. */
#include "proxy/observe/observers.h"

#include "base/clock.h"
#include "metrics/gauge.h"

#include <stdlib.h>

static bool is_embedding(const struct request *request)
{
    return strcmp(request->endpoint->route, "/v1/embeddings") == 0;
}

static void count_in_flight(const struct request *request, int change)
{
    static struct gauge all = {METRIC_REQUESTS_IN_FLIGHT};
    static struct gauge embeddings = {METRIC_EMBEDDINGS_IN_FLIGHT};
    gauge_add(&all, change);
    if (is_embedding(request))
        gauge_add(&embeddings, change);
}

void count_arrival(const struct request *request)
{
    count_in_flight(request, 1);
}

void count_demand(const char *model)
{
    metrics_count(METRIC_INCOMING_REQUESTS, LABELS(model));
}

void count_attempt(const struct leg *leg)
{
    const struct lease *lease = &leg->lease;
    struct decision decision = lease->decision;
    decision_count(decision);
    if (decision.reason == REASON_PREFILL || decision.reason == REASON_DECODE)
        metrics_count(METRIC_LEG_DECISIONS,
                      LABELS(role_name(leg->role), algorithm_name(decision.algorithm),
                             decision_kind_name(decision.kind),
                             reason_name(decision.policy_reason)));

    /* The one policy that the two upstreams spell differently. */
    enum algorithm algorithm = lease->decision.algorithm;
    const char *policy =
        algorithm == ALGORITHM_roundrobin ? "round_robin" : algorithm_name(algorithm);
    metrics_count(
        METRIC_POLICY_DISPATCHES,
        LABELS(policy, lease->target->name, lease->target->engine->url.text, role_name(leg->role)));
}

static void count_leg_error(const struct leg *leg)
{
    if (leg->role != ROLE_WHOLE)
        metrics_count(leg->role == ROLE_PREFILL ? METRIC_PREFILL_ERRORS : METRIC_DECODE_ERRORS,
                      LABELS(leg->lease.target->engine->url.text));
}

void count_failure(const struct leg *leg, enum call_failure failure)
{
    const struct request *request = leg->request;
    metrics_count(METRIC_ATTEMPT_ERRORS,
                  LABELS(attempt_server(leg), request->model->name, call_failure_name(failure)));

    /* Such an attempt ends with no verdict. */
    if (!request->provider && call_failed_to_connect(failure))
        count_leg_error(leg);
}

void count_attempt_end(const struct leg *leg, enum verdict verdict, double now_s)
{
    const char *server = leg->lease.target->engine->url.text;
    const char *status = verdict == VERDICT_SUCCESS ? "success" : "error";
    const char *breaker_outcome = verdict_is_breakdown(verdict) ? "failure" : "success";
    metrics_record(METRIC_ATTEMPT_SECONDS,
                   LABELS(server, leg->request->model->name, status,
                          verdict == VERDICT_NONE ? NULL : breaker_outcome),
                   now_s - leg->attempt.started_s);

    if (verdict != VERDICT_SUCCESS && verdict != VERDICT_NONE)
        count_leg_error(leg);
}

void count_backoff(const struct request *request, double wait_s)
{
    static const char *const attempts[] = {"1", "2", "3", "4", "5", "6", "7", "8", "9", "10+"};
    size_t position = MIN(request->routing.setback.retries, COUNT_OF(attempts) - 1);
    metrics_record(METRIC_BACKOFF_SECONDS, LABELS(attempts[position]), wait_s);
}

static struct labels engine_and_model(const struct request *request)
{
    return LABELS(request->leg.lease.target->engine->url.text, request->model->name);
}

void count_first_token(const struct request *request, double now_s)
{
    metrics_record(METRIC_FIRST_TOKEN_SECONDS, engine_and_model(request),
                   now_s - request->arrived_s);
}

void count_usage(const struct request *request)
{
    const struct usage *usage = &request->reply.usage.usage;
    struct labels labels = engine_and_model(request);
    metrics_record(METRIC_INPUT_TOKENS, labels, usage->prompt_tokens);
    metrics_record(METRIC_OUTPUT_TOKENS, labels, usage->output_tokens);
    if (usage->cached_reported) {
        metrics_record(METRIC_CACHED_TOKENS, labels, usage->cached_tokens);
        metrics_record(METRIC_PREDICTED_TOKENS, labels, request->reuse.cached_tokens);
    }
}

static const char *status_label(int status)
{
    static const char *const labels[] = {
        "http_400", "http_401", "http_403", "http_404", "http_408", "http_413", "http_422",
        "http_429", "http_500", "http_501", "http_502", "http_503", "http_504",
    };
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        if (strtol(labels[i] + strlen("http_"), NULL, 10) == status)
            return labels[i];
    }
    return "other";
}

static void count_prompt_tokens(const struct request *request)
{
    struct uses uses = reuse_settle_by(&request->reuse, &request->reply.usage.usage);
    for (enum use use = 0; use < USE_COUNT; use++) {
        if (uses.tokens[use] > 0)
            metrics_record(METRIC_PROMPT_TOKENS, LABELS(use_name(use)), uses.tokens[use]);
    }
}

void count_end(const struct request *request, struct ending ending, int status)
{
    const struct reply *reply = &request->reply;
    const char *route = request->endpoint->route;
    count_in_flight(request, -1);
    if (reply->status != 0 && reply->status < 300 && reply->error_status == 0 &&
        request->endpoint->kind == ROUTE_INFERENCE)
        count_prompt_tokens(request);

    if (request->proxy->router->connector) {
        metrics_record(METRIC_SPLIT_SECONDS, LABELS(route), clock_now_s() - request->arrived_s);
        if (ending.outcome == OUTCOME_NO_ENGINE)
            metrics_count(METRIC_SPLIT_ERRORS, LABELS("server_selection"));
    }
    if (ending.outcome == OUTCOME_SUCCESS) {
        metrics_record(METRIC_GENERATE_SECONDS, LABELS(route), reply->began_s - request->arrived_s);
        return;
    }

    metrics_count(METRIC_REQUEST_ERRORS, LABELS(route, ending.error_type));
    if (is_embedding(request))
        metrics_count(METRIC_EMBEDDINGS_ERRORS, LABELS(status_label(status)));
}
