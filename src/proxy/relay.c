/* The relay step: each read from the engine becomes one write to the client. */
#include "proxy/request.h"

#include "api/errors.h"
#include "api/merge.h"
#include "base/clock.h"
#include "http/forward.h"
#include "proxy/access/cors.h"

static void begin_reply(struct request *request, const struct http_head *head)
{
    static const char *const id_only[] = {"x-request-id", NULL};
    static const char *const id_and_cors[] = {"x-request-id", "access-control-allow-origin",
                                              "access-control-allow-credentials", NULL};
    struct relay *relay = &request->relay;

    struct slice type = http_head_find(head, "content-type");
    bool encoded = http_head_find(head, "content-encoding").data != NULL;
    relay->status = head->status;
    relay->began_s = clock_now_s();
    relay->events = !encoded && http_is_media_type(type, "text/event-stream");
    relay->readable = relay->events || (!encoded && http_is_media_type(type, "application/json"));
    relay->opens_response = relay->readable && head->status == 200 && !request->provider &&
                            request->endpoint->stores_responses;
    relay->open_ended = head->length == HTTP_LENGTH_UNDECLARED;

    struct slice reason = head->start_line;
    slice_cut(&reason, ' ');
    slice_cut(&reason, ' ');
    struct buffer *headers = http_reply_begin(request->exchange, head->status, reason);
    http_forward_headers(headers, head,
                         cors_is_ours(request->proxy->router->options) ? id_and_cors : id_only);
    http_write_header(headers, "x-request-id", slice_of(request->id.text));
    observe_head(request, headers);

    /* An event stream keeps no declared length, so that an error event always fits. */
    http_reply_end_head(request->exchange, relay->events ? -1 : head->length);
    request_free_input(request);
}

static void look_for_first_token(struct request *request, struct slice text)
{
    const struct relay *relay = &request->relay;
    if (relay->status >= 300 || (relay->events ? !events_carry_output(text) : text.length == 0))
        return;

    double now_s = clock_now_s();
    if (relay->events) {
        request->leg.lease.first_token_s = now_s;
        observe_first_token(request, now_s);
    }
    lease_prefilled(&request->leg.lease, now_s);
}

/* SGLang and older vLLM leave out a count of zero, which would hide every complete miss. */
static void infer_nothing_cached(struct usage *usage, struct engine *engine, unsigned route_bit)
{
    if (engine->counts_cached & route_bit)
        usage->cached_reported = true;
    else if (usage->cached_reported)
        engine->counts_cached |= route_bit;
}

static void take_usage(struct request *request, bool is_final)
{
    struct usage *usage = &request->relay.usage.usage;
    struct lease *lease = &request->leg.lease;
    if (!usage->reported || !lease->target)
        return;

    if (is_final)
        infer_nothing_cached(usage, lease->target->engine, request->endpoint->render_bit);
    observe_usage(request);
    lease->output_tokens = usage->output_tokens;
    model_learn(request->model, request->text_bytes, usage->prompt_tokens);
}

static void end_reply(struct request *request, struct slice text)
{
    int status = request->relay.status;
    take_usage(request, true);
    leg_end_attempt(&request->leg, verdict_of_status(status));
    if (status < 300)
        request_settle(request, OUTCOME_SUCCESS);
    else
        request_settle(request, status < 500 ? OUTCOME_ENGINE_REFUSAL : OUTCOME_ENGINE_FAILURE);

    http_reply_end(request->exchange, &text, 1);
    request_destroy(request);
}

/* `text` is whole events, or any part of a reply that has none. */
static void pass_on(struct request *request, struct slice text, bool last)
{
    struct relay *relay = &request->relay;
    struct buffer merged = {0};
    if (relay->merges_usage && relay->events && !relay->framer.mid_event &&
        merge_usage(text, &relay->prefill_usage, &merged))
        text = buffer_slice(&merged);

    if (request->leg.lease.prefilling)
        look_for_first_token(request, text);
    else if (request->leg.lease.is_timed && relay->events)
        lease_decoded(&request->leg.lease, events_count(text), clock_now_s());
    if (relay->opens_response)
        request_note_holder(request, text);
    if (relay->readable)
        usage_read(&relay->usage, text);
    if (relay->events) {
        observe_events(request, text);
        relay->said_done |= slice_ends_with(slice_trim(text), "data: [DONE]");
    }

    if (merged.failed)
        request_out_of_memory(request);
    else if (last)
        end_reply(request, text);
    else if (!http_reply_write(request->exchange, &text, 1))
        http_call_pause(request->leg.call, true);
    buffer_free(&merged);
}

void relay_receive(struct request *request, const struct http_head *head, struct slice body,
                   bool last)
{
    struct relay *relay = &request->relay;
    if (head)
        begin_reply(request, head);
    if (!relay->events) {
        pass_on(request, body, last);
        return;
    }

    /* Where only a close ends the reply, half an event is the one sign that it was cut. */
    if (last && body.length == 0 && relay->open_ended && event_framer_is_midway(&relay->framer)) {
        const char *cause = "it stopped in the middle of an event";
        if (request->provider)
            request_failed_at_provider(request, HTTP_FAILURE_CLOSED, cause);
        else
            leg_failed(&request->leg, HTTP_FAILURE_CLOSED, cause);
        return;
    }

    struct buffer joined = {0};
    struct slice whole = event_framer_take(&relay->framer, body, last, &joined);
    if (whole.data)
        pass_on(request, whole, last);
    else
        request_out_of_memory(request);
    buffer_free(&joined);
}

void relay_held(struct request *request, struct held_reply *reply)
{
    /* The client must not be able to see the charge for a reply that it already has. */
    budget_return(reply->budget, reply->charged_bytes);
    reply->charged_bytes = 0;
    if (reply->whole)
        reply->head.length = MAX(reply->head.length, (int64_t)reply->body.length);

    relay_receive(request, &reply->head, buffer_slice(&reply->body), reply->whole);
    held_reply_destroy(reply);
}

/* The official clients hang up at the closing event, without waiting for the reply to end. */
enum outcome relay_client_left(struct request *request)
{
    take_usage(request, request->relay.said_done);
    if (!request->relay.said_done || request->relay.status >= 300)
        return OUTCOME_CLIENT_LEFT;
    leg_end_attempt(&request->leg, VERDICT_SUCCESS);
    return OUTCOME_SUCCESS;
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
