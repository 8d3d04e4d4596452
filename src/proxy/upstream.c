/* How a call to an engine differs from a call to a provider: in its head and its time limits. */
#include "proxy/steps.h"

#include "http/forward.h"

#include <inttypes.h>

static struct buffer write_engine_head(const struct leg *leg, const char *wire_id)
{
    const struct request *request = leg->request;
    const struct options *options = request_options(request);
    const struct http_request *incoming = &request->input.http;
    const struct target *target = leg->lease.target;

    if (!wire_id && options->sends_request_id &&
        !http_head_find(&incoming->head, "x-request-id").data)
        wire_id = request->id.text;
    bool has_own_key = options->api_key && options->api_key[0] && !incoming->is_stranger;
    bool sets_priority = (request->routing.needs & NEEDS_PRIORITY) || request->tenant;
    bool replaces_key = incoming->credential_is_ours;

    const char *dropped[16] = {"host", "expect"};
    size_t count = 2;
    if (wire_id)
        dropped[count++] = "x-request-id";
    if (target->rank != NO_RANK)
        dropped[count++] = "x-data-parallel-rank";
    if (request->routing.split || request->tenant)
        dropped[count++] = "accept-encoding"; /* The replies have to be read. */
    if (request->tenant && incoming->is_websocket)
        dropped[count++] = "sec-websocket-extensions"; /* So do frames, for their usage. */
    if (request->observed.trace) {
        dropped[count++] = "traceparent";
        dropped[count++] = "tracestate";
    }
    if (request->input.is_decompressed) {
        dropped[count++] = "content-encoding";
        dropped[count++] = "x-body-compressed";
    }
    if (sets_priority) {
        dropped[count++] = VLLM_PRIORITY_HEADER;
        dropped[count++] = SGLANG_PRIORITY_HEADER;
    }
    if (replaces_key) {
        dropped[count++] = "authorization";
        dropped[count++] = "x-api-key";
    }

    struct buffer head = {0};
    buffer_reserve(&head, incoming->head.text.length + 256);
    http_begin_request(&head, incoming->method, &target->engine->url, incoming->target);
    http_forward_headers(&head, &incoming->head, dropped);
    if (incoming->is_websocket)
        buffer_append_text(&head, HTTP_WEBSOCKET_HEADERS);
    if (request->observed.trace)
        trace_write_context(leg, &head);

    if (has_own_key && (replaces_key || !http_head_find(&incoming->head, "authorization").data))
        http_write_bearer(&head, options->api_key);
    if (wire_id)
        http_write_header(&head, "x-request-id", slice_of(wire_id));
    if (target->rank != NO_RANK)
        buffer_printf(&head, "x-data-parallel-rank: %d\r\n", leg->attempt.sent_rank);

    /* vLLM's /v1/messages has no member for a priority, and takes one only from this header. */
    if (sets_priority)
        buffer_printf(&head, VLLM_PRIORITY_HEADER ": %" PRId64 "\r\n",
                      tenancy_engine_priority(request));
    if (incoming->head.length != HTTP_LENGTH_UNDECLARED)
        http_write_number_header(&head, "content-length", leg->body.length);
    buffer_append_text(&head, "\r\n");
    return head;
}

/* Neither the client's headers nor its query go out, since either may hold its credentials. */
static struct buffer write_provider_head(const struct request *request)
{
    const struct provider *provider = request->provider;
    const struct http_request *incoming = &request->input.http;
    struct slice type = http_head_find(&incoming->head, "content-type");

    struct buffer head = {0};
    http_begin_request(&head, SLICE("POST"), &provider->url, slice_of(request->endpoint->route));
    buffer_append(&head, buffer_slice(&provider->headers));
    if (!http_find_header(buffer_slice(&provider->headers), "content-type").data)
        http_write_header(&head, "content-type",
                          request->input.inspection.model_json.data ? SLICE("application/json")
                                                                    : type);
    http_write_number_header(&head, "content-length", request->leg.body.length);
    buffer_append_text(&head, "\r\n");
    return head;
}

struct http_call_plan leg_plan_call(const struct leg *leg, const char *wire_id)
{
    const struct request *request = leg->request;
    const struct options *options = request_options(request);
    double total_s = request_deadline_s(request) - leg->attempt.started_s;
    if (request->provider) {
        double step_s = request->provider->timeout_s;
        return (struct http_call_plan){&request->provider->url, write_provider_head(request),
                                       .timeouts = {step_s, step_s, step_s, total_s}};
    }

    /* The first byte of a reply that is not streamed waits for the whole generation. */
    bool limits_first_byte = request->input.inspection.streamed ||
                             request->input.http.is_websocket || options->always_limits_first_byte;
    return (struct http_call_plan){
        .url = &leg->lease.target->engine->url,
        .head = write_engine_head(leg, wire_id),
        .timeouts.connect_s = options->connect_timeout_s,
        .timeouts.first_byte_s = limits_first_byte ? options->first_byte_timeout_s : 0,
        .timeouts.idle_s = options->idle_timeout_s,
        .timeouts.total_s = total_s,
        .opens_websocket = request->input.http.is_websocket,
    };
}
