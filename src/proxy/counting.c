/* What is recorded of each attempt and request. Many more series are derived from these. */
#include "proxy/request.h"

#include "base/clock.h"
#include "metrics/metrics.h"

#include <stdlib.h>

void leg_count_dispatch(const struct leg *leg)
{
    static const char *const roles[ROLE_COUNT] = {
        [ROLE_PREFILL] = "prefill", [ROLE_DECODE] = "decode"};
    const struct lease *lease = &leg->lease;
    decision_count(lease->decision);

    /* The one policy that the two upstreams spell differently. */
    enum algorithm algorithm = lease->decision.algorithm;
    const char *policy =
        algorithm == ALGORITHM_ROUNDROBIN ? "round_robin" : algorithm_name(algorithm);
    metrics_count(
        METRIC_POLICY_DISPATCHES,
        LABELS(policy, lease->target->name, lease->target->engine->url.text, roles[leg->role]));
}

void leg_count_attempt(const struct leg *leg, enum verdict verdict, double now_s)
{
    const char *server = leg->lease.target->engine->url.text;
    const char *status = verdict == VERDICT_SUCCESS ? "success" : "error";
    const char *breaker_outcome = verdict == VERDICT_FAILURE ? "failure" : "success";
    metrics_record(METRIC_ATTEMPT_SECONDS,
                   LABELS(server, leg->request->model->name, status,
                          verdict == VERDICT_NONE ? NULL : breaker_outcome),
                   now_s - leg->started_s);

    if (verdict != VERDICT_SUCCESS && verdict != VERDICT_NONE)
        leg_count_error(leg);
}

void leg_count_error(const struct leg *leg)
{
    if (leg->role != ROLE_WHOLE)
        metrics_count(leg->role == ROLE_PREFILL ? METRIC_PREFILL_ERRORS : METRIC_DECODE_ERRORS,
                      LABELS(leg->lease.target->engine->url.text));
}

void request_count_backoff(const struct request *request, double wait_s)
{
    static const char *const attempts[] = {"1", "2", "3", "4", "5", "6", "7", "8", "9", "10+"};
    size_t position = MIN(request->setback.retries, COUNT_OF(attempts) - 1);
    metrics_record(METRIC_BACKOFF_SECONDS, LABELS(attempts[position]), wait_s);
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
    struct uses uses = reuse_settle_by(&request->reuse, &request->relay.usage.usage);
    for (enum use use = 0; use < USE_COUNT; use++) {
        if (uses.tokens[use] > 0)
            metrics_record(METRIC_PROMPT_TOKENS, LABELS(use_name(use)), uses.tokens[use]);
    }
}

void request_count_end(const struct request *request, enum outcome outcome, const char *error_type,
                       int own_status)
{
    const struct relay *relay = &request->relay;
    const char *route = request->endpoint->route;
    metrics_record(METRIC_REQUESTS_IN_FLIGHT, LABELS(route), -1);
    if (relay->status != 0 && relay->status < 300 && request->endpoint->prefills)
        count_prompt_tokens(request);

    if (request->proxy->router->connector) {
        metrics_record(METRIC_SPLIT_SECONDS, LABELS(route), clock_now_s() - request->arrived_s);
        if (outcome == OUTCOME_NO_ENGINE)
            metrics_count(METRIC_SPLIT_ERRORS, LABELS("server_selection"));
    }
    if (outcome == OUTCOME_SUCCESS) {
        metrics_record(METRIC_GENERATE_SECONDS, LABELS(route), relay->began_s - request->arrived_s);
        return;
    }

    metrics_count(METRIC_REQUEST_ERRORS, LABELS(route, error_type));
    if (strcmp(route, "/v1/embeddings") == 0)
        metrics_count(METRIC_EMBEDDINGS_ERRORS,
                      LABELS(status_label(relay->status ? relay->status : own_status)));
}
