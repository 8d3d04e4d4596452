#include "proxy/observe/trace_attributes.h"

#include "base/clock.h"

enum {
    URL_BYTES_MAX = 1024
};

/* Without the query, which may hold a credential. */
static struct slice path_as_sent(const struct request *request)
{
    struct slice target = request->input.http.target;
    return slice_cut(&target, '?');
}

const struct url *attempt_url(const struct leg *leg)
{
    const struct provider *provider = leg->request->provider;
    return provider ? &provider->url : &leg->lease.target->engine->url;
}

const char *phase_name(enum role role)
{
    if (role == ROLE_WHOLE)
        return "inference";
    return role == ROLE_PREFILL ? "prefill" : "decode";
}

/* production-stack gives the name of the class that implements the policy. */
static const char *routing_logic_name(enum algorithm algorithm)
{
    static const char *const classes[ALGORITHM_COUNT] = {
        [ALGORITHM_roundrobin] = "RoundRobinRouter",
        [ALGORITHM_session] = "SessionRouter",
        [ALGORITHM_prefixaware] = "PrefixAwareRouter",
        [ALGORITHM_kvaware] = "KvawareRouter",
        [ALGORITHM_loadaware] = "LoadAwareRouter",
        [ALGORITHM_priority] = "PriorityRouter",
        [ALGORITHM_disaggregated_prefill] = "DisaggregatedPrefillRouter",
        [ALGORITHM_disaggregated_prefill_orchestrated] = "DisaggregatedPrefillOrchestratedRouter",
    };
    return classes[algorithm] ? classes[algorithm] : algorithm_name(algorithm);
}

/* A span's name groups requests, so it takes the route, which no client can vary. */
static void begin_named(struct span *span, struct span_start *start, struct slice first_word,
                        const struct request *request)
{
    char name[128];
    snprintf(name, sizeof name, "%.*s %s", SLICE_PRINT(first_word), request->endpoint->route);
    start->name = slice_of(name);
    span_begin(span, start);
    start->name = NO_SLICE;
}

static void describe_decision(struct span *span, struct decision decision)
{
    span_set_text(span, "kvroute.algorithm", algorithm_name(decision.algorithm));
    span_set_text(span, "kvroute.decision", decision_kind_name(decision.kind));
    span_set_text(span, "kvroute.reason", reason_name(decision.reason));
}

void describe_request(struct span *span, struct span_start *start, const struct request *request)
{
    struct slice method = request->input.http.method;
    struct slice path = path_as_sent(request);
    start->kind = SPAN_SERVER;

    if (!request->proxy->router->options->uses_legacy_span_names) {
        begin_named(span, start, method, request);
        span_set_slice(span, "http.request.method", method);
        span_set_text(span, "http.route", request->endpoint->route);
        span_set_slice(span, "url.path", path);
        span_set_text(span, "request_id", request->id.text);
        return;
    }

    char url[URL_BYTES_MAX];
    struct slice host = http_head_find(&request->input.http.head, "host");
    snprintf(url, sizeof url, "%s://%.*s%.*s",
             request->proxy->router->options->tls_certificate ? "https" : "http", SLICE_PRINT(host),
             SLICE_PRINT(path));
    begin_named(span, start, SLICE("router"), request);
    span_set_slice(span, "http.method", method);
    span_set_text(span, "http.url", url);
    span_set_slice(span, "http.target", path);
    span_set_text(span, "vllm.request_id", request->id.text);
}

void describe_attempt(struct span *span, struct span_start *start, const struct leg *leg)
{
    const struct request *request = leg->request;
    const struct lease *lease = &leg->lease;
    const struct url *engine = attempt_url(leg);
    struct slice method = request->input.http.method;

    char url[URL_BYTES_MAX];
    struct slice path = path_as_sent(request);
    snprintf(url, sizeof url, "%s%.*s", engine->text, SLICE_PRINT(path));
    start->kind = SPAN_CLIENT;

    if (request->proxy->router->options->uses_legacy_span_names) {
        start->name = SLICE("process_request");
        span_begin(span, start);
        span_set_slice(span, "http.method", method);
        span_set_text(span, "http.url", url);
        span_set_text(span, "vllm.backend_url", engine->text);
        span_set_text(span, "vllm.request_id", request->id.text);
        span_set_flag(span, "vllm.is_streaming", request->input.inspection.streamed);
    } else {
        begin_named(span, start, method, request);
        span_set_slice(span, "http.request.method", method);
        span_set_text(span, "http.route", request->endpoint->route);
        span_set_text(span, "url.full", url);
        span_set_text(span, "server.address", engine->host);
        span_set_number(span, "server.port", engine->port);
    }

    span_set_number(span, "kvroute.attempt", leg->attempts);
    if (request->provider) {
        span_set_text(span, "kvroute.provider", request->provider->name);
        return;
    }
    span_set_text(span, "vllm.request_phase", phase_name(leg->role));
    describe_decision(span, lease->decision);
    span_set_number(span, "kvroute.predicted_prompt_tokens", lease->prompt_tokens);
    span_set_number(span, "kvroute.predicted_cached_tokens", lease->cached_tokens);
    if (lease->target->rank != NO_RANK)
        span_set_number(span, "kvroute.rank", lease->target->rank);
}

void describe_status(struct span *span, const struct request *request, int status)
{
    bool is_legacy = request->proxy->router->options->uses_legacy_span_names;
    span_set_number(span, is_legacy ? "http.status_code" : "http.response.status_code", status);
}

static void describe_usage(struct span *span, const struct usage *usage)
{
    if (!usage->reported)
        return;
    span_set_number(span, "gen_ai.usage.input_tokens", usage->prompt_tokens);
    span_set_number(span, "gen_ai.usage.output_tokens", usage->output_tokens);
    if (usage->cached_reported)
        span_set_number(span, "gen_ai.usage.cache_read.input_tokens", usage->cached_tokens);
}

void describe_request_end(struct span *span, const struct request *request, const char *engine_url,
                          struct decision decision)
{
    bool is_legacy = request->proxy->router->options->uses_legacy_span_names;
    if (!is_legacy)
        span_set_number(span, "latency_ms", (int64_t)((clock_now_s() - request->arrived_s) * 1000));
    if (request->model)
        span_set_text(span, "vllm.model", request->model->name);
    describe_usage(span, &request->reply.usage.usage);
    if (!engine_url[0])
        return;

    span_set_text(span, "vllm.backend_url", engine_url);
    if (request->provider) {
        span_set_text(span, "kvroute.provider", request->provider->name);
        return;
    }
    if (is_legacy)
        span_set_text(span, "vllm.routing_logic", routing_logic_name(decision.algorithm));
    describe_decision(span, decision);
    span_set_number(span, "kvroute.predicted_cached_tokens", request->reuse.cached_tokens);
}
