/* The place, send and retry steps. */
#include "proxy/request.h"

#include "base/clock.h"
#include "base/log.h"
#include "metrics/metrics.h"

#include <inttypes.h>

static void on_call_failed(void *owner, enum http_failure failure, const char *cause);

static bool write_body(const struct request *request, struct leg *leg)
{
    const struct inspection *inspection = &request->inspection;
    struct edit edits[1];
    size_t count = 0;

    char priority[24];
    if ((request->needs & NEEDS_PRIORITY) && inspection->outline.inside) {
        snprintf(priority, sizeof priority, "%" PRId64, inspection->key.priority);
        edits[count++] =
            (struct edit){request->proxy->router->options->priority_field, slice_of(priority)};
    }
    return splice_make(&leg->body, &inspection->outline, edits, count);
}

static struct buffer write_head(const struct request *request, const struct leg *leg)
{
    static const char *const dropped[] = {"host", "expect", NULL};
    const struct options *options = request->proxy->router->options;
    const struct http_request *incoming = &request->incoming;
    struct slice headers = incoming->head.headers;

    struct buffer head = {0};
    buffer_reserve(&head, incoming->head.text.length + 256);
    http_begin_request(&head, incoming->method, &leg->lease.target->engine->url, incoming->target);
    http_forward_headers(&head, headers, dropped);

    if (options->api_key && options->api_key[0] && !http_find_header(headers, "authorization").data)
        buffer_printf(&head, "authorization: Bearer %s\r\n", options->api_key);
    if (options->dialect == DIALECT_PRODUCTION_STACK && request->id.generated &&
        !http_find_header(headers, "x-request-id").data)
        http_write_header(&head, "x-request-id", slice_of(request->id.text));
    if (incoming->head.length != HTTP_LENGTH_UNDECLARED)
        http_write_number_header(&head, "content-length", leg->body.length);
    buffer_append_text(&head, "\r\n");
    return head;
}

static void send_leg(struct leg *leg)
{
    static const struct http_call_events events = {relay_receive, on_call_failed};
    struct request *request = leg->request;
    const struct options *options = request->proxy->router->options;
    const struct url *url = &leg->lease.target->engine->url;

    struct decision decision = leg->lease.decision;
    decision_count(decision);
    log_debug("request %s goes to %s: %s, %s, %s; about %u of %u tokens cached", request->id.text,
              url->text, algorithm_name(decision.algorithm), decision_kind_name(decision.kind),
              reason_name(decision.reason), leg->lease.cached_tokens, leg->lease.prompt_tokens);

    bool has_body = write_body(request, leg);
    struct http_call_plan plan = {
        .url = url,
        .head = write_head(request, leg),
        .timeouts.connect_s = options->connect_timeout_s,
        .timeouts.total_s = request->arrived_s + options->request_timeout_s - leg->started_s,
    };
    plan.body = splice_parts(&leg->body, &plan.body_parts);
    plan.head.failed |= !has_body;
    leg->call = http_call_start(&request->proxy->pool, &plan, &events, leg);
    if (!leg->call)
        request_fail(request, OUTCOME_EXHAUSTED, "the router is out of memory");
}

static enum placement_result place_leg(struct leg *leg, const struct pool *pool)
{
    struct request *request = leg->request;
    leg->started_s = clock_now_s();
    struct placement_request wanted = {
        .pool = pool,
        .policy = request->policy,
        .key = &request->inspection.key,
        .exact = request->exact,
        .streamed = request->inspection.streamed,
        .now_s = leg->started_s,
        .failed = (const void *)leg->failed.data,
        .failed_count = leg->failed.length / sizeof(struct engine *),
    };
    return place(&request->proxy->placer, &wanted, &leg->lease);
}

/* `last_cause` says why the attempt before this one failed, and is NULL for the first. */
static void attempt(struct leg *leg, const char *last_cause)
{
    struct request *request = leg->request;
    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    const struct pool *pool = view ? request_pool(request, view) : NULL;
    enum placement_result result = view ? PLACEMENT_NO_CANDIDATE : PLACEMENT_NO_MEMORY;
    if (pool)
        result = place_leg(leg, pool);
    fleet_view_release(view);

    struct slice model = slice_first(request->inspection.model, QUOTED_MODEL_BYTES_MAX);
    if (result == PLACEMENT_MADE)
        send_leg(leg);
    else if (result == PLACEMENT_NO_MEMORY)
        request_fail(request, OUTCOME_EXHAUSTED, "the router is out of memory");
    else if (last_cause)
        request_fail(request, OUTCOME_ENGINE_FAILURE, "could not connect to any engine: %s",
                     last_cause);
    else if (model.length > 0)
        request_fail(request, OUTCOME_NO_ENGINE, "no healthy engine serves the model '%.*s'",
                     SLICE_PRINT(model));
    else
        request_fail(request, OUTCOME_NO_ENGINE, "no engine is healthy");
}

void request_dispatch(struct request *request)
{
    attempt(&request->leg, NULL);
}

void leg_end_attempt(struct leg *leg, bool succeeded)
{
    http_call_cancel(leg->call);
    leg->call = NULL;
    if (!leg->lease.target)
        return;

    metrics_record(METRIC_ATTEMPT_SECONDS,
                   LABELS(leg->lease.target->engine->url.text, leg->request->model->name,
                          succeeded ? "success" : "error"),
                   clock_now_s() - leg->started_s);
    lease_return(&leg->lease);
}

static bool may_retry(const struct request *request)
{
    const struct options *options = request->proxy->router->options;
    return !options->disable_retries && !request->leg.failed.failed &&
           clock_now_s() < request->arrived_s + options->request_timeout_s;
}

static void on_call_failed(void *owner, enum http_failure failure, const char *cause)
{
    struct leg *leg = owner;
    struct request *request = leg->request;
    struct engine *engine = leg->lease.target->engine;
    leg->call = NULL;

    log_warning("request %s failed on %s: %s", request->id.text, engine->url.text, cause);
    metrics_count(METRIC_ATTEMPT_ERRORS,
                  LABELS(engine->url.text, request->model->name, http_failure_name(failure)));

    if (failure == HTTP_FAILURE_TIMEOUT) {
        request_fail(request, OUTCOME_TIMEOUT,
                     "the engine timed out: no whole reply within --request-timeout-secs");
    } else if (failure == HTTP_FAILURE_LOCAL) {
        request_fail(request, OUTCOME_EXHAUSTED, "the router cannot open a connection: %s", cause);
    } else if (!http_failed_to_connect(failure)) {
        request_fail(request, OUTCOME_ENGINE_FAILURE, "the engine did not finish its reply: %s",
                     cause);
    } else {
        engine_not_reached(engine, failure == HTTP_FAILURE_REFUSED);
        buffer_append(&leg->failed, (struct slice){(const char *)&engine, sizeof(struct engine *)});
        leg_end_attempt(leg, false);
        if (may_retry(request))
            attempt(leg, cause);
        else
            request_fail(request, OUTCOME_ENGINE_FAILURE, "could not connect to the engine: %s",
                         cause);
    }
}
