/* The relay step: each read from the engine becomes one write to the client. */
#include "proxy/request.h"

#include "api/errors.h"
#include "base/clock.h"
#include "metrics/metrics.h"

static void begin_reply(struct request *request, const struct http_head *head)
{
    static const char *const dropped[] = {"x-request-id", NULL};
    struct relay *relay = &request->relay;

    struct slice type = http_find_header(head->headers, "content-type");
    bool encoded = http_find_header(head->headers, "content-encoding").data != NULL;
    relay->status = head->status;
    relay->events = !encoded && http_is_media_type(type, "text/event-stream");
    relay->readable = relay->events || (!encoded && http_is_media_type(type, "application/json"));
    relay->open_ended = head->length == HTTP_LENGTH_UNDECLARED;

    struct slice reason = head->start_line;
    slice_cut(&reason, ' ');
    slice_cut(&reason, ' ');
    struct buffer *headers = http_reply_begin(request->exchange, head->status, reason);
    http_forward_headers(headers, head->headers, dropped);
    http_write_header(headers, "x-request-id", slice_of(request->id.text));

    /* An event stream keeps no declared length, so that an error event always fits. */
    http_reply_end_head(request->exchange, relay->events ? -1 : head->length);

    engine_reached(request->leg.lease.target->engine);
    request_free_input(request);
}

static struct labels engine_and_model(const struct request *request)
{
    return LABELS(request->leg.lease.target->engine->url.text, request->model->name);
}

static void note_first_token(struct request *request)
{
    lease_prefilled(&request->leg.lease);
    if (request->relay.events && request->relay.status < 300)
        metrics_record(METRIC_FIRST_TOKEN_SECONDS, engine_and_model(request),
                       clock_now_s() - request->arrived_s);
}

static void count_usage(struct request *request)
{
    const struct usage *usage = &request->relay.usage.usage;
    if (!usage->reported)
        return;

    struct labels labels = engine_and_model(request);
    metrics_record(METRIC_INPUT_TOKENS, labels, usage->prompt_tokens);
    metrics_record(METRIC_OUTPUT_TOKENS, labels, usage->output_tokens);
    if (usage->cached_reported) {
        metrics_record(METRIC_CACHED_TOKENS, labels, usage->cached_tokens);
        metrics_record(METRIC_PREDICTED_TOKENS, labels, request->leg.lease.cached_tokens);
    }
    model_learn(request->model, request->text_bytes, usage->prompt_tokens);
}

static void end_reply(struct request *request, struct slice body)
{
    struct relay *relay = &request->relay;

    /* Where only a close ends the reply, half an event is the one sign that it was cut. */
    if (relay->open_ended && (relay->framer.held.length > 0 || relay->framer.mid_event)) {
        request_fail(request, OUTCOME_ENGINE_FAILURE, "the engine stopped in mid-event");
        return;
    }

    struct slice parts[] = {buffer_slice(&relay->framer.held), body};
    http_reply_end(request->exchange, parts, COUNT_OF(parts));
    count_usage(request);

    if (relay->status < 300)
        request_finish(request, OUTCOME_SUCCESS);
    else
        request_finish(request,
                       relay->status < 500 ? OUTCOME_ENGINE_REFUSAL : OUTCOME_ENGINE_FAILURE);
}

static void pass_on(struct request *request, struct slice body)
{
    struct relay *relay = &request->relay;
    struct event_cut cut = {.ready = {body}};
    if (relay->events)
        cut = event_framer_cut(&relay->framer, body);

    if (!http_reply_write(request->exchange, cut.ready, COUNT_OF(cut.ready)))
        http_call_pause(request->leg.call, true);
    if (relay->events && !event_framer_hold(&relay->framer, &cut))
        request_fail(request, OUTCOME_EXHAUSTED, "the router is out of memory");
}

void relay_receive(void *leg, const struct http_head *head, struct slice body, bool last)
{
    struct request *request = ((struct leg *)leg)->request;
    if (last)
        request->leg.call = NULL;

    if (head)
        begin_reply(request, head);
    if (body.length > 0 && request->leg.lease.prefilling)
        note_first_token(request);
    if (request->relay.readable)
        usage_read(&request->relay.usage, body);

    if (last)
        end_reply(request, body);
    else
        pass_on(request, body);
}

void relay_break(struct request *request, int status, const char *message)
{
    struct buffer event = {0};
    if (request->relay.framer.mid_event)
        buffer_append_text(&event, "\n\n");
    api_write_error_event(&event, &(struct api_error){status, message, request->id.text},
                          request->endpoint->anthropic);

    struct slice whole = buffer_slice(&event);
    if (request->relay.events && !event.failed)
        http_reply_end(request->exchange, &whole, 1);
    else
        http_reply_abort(request->exchange);
    buffer_free(&event);
}
