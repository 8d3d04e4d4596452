/* The relay step: each read from the engine becomes one write to the client. */
#include "proxy/request.h"

#include "access/cors.h"
#include "api/errors.h"
#include "api/merge.h"
#include "base/clock.h"
#include "http/forward.h"

/* `head` is NULL for a stream that no engine has answered yet. */
static void send_head(struct request *request, const struct http_head *head, int64_t length)
{
    static const char *const id_only[] = {"x-request-id", NULL};
    static const char *const id_and_cors[] = {"x-request-id", "access-control-allow-origin",
                                              "access-control-allow-credentials", NULL};
    struct slice reason = head ? head->start_line : NO_SLICE;
    slice_cut(&reason, ' ');
    slice_cut(&reason, ' ');

    struct buffer *headers = http_reply_begin(request->exchange, head ? head->status : 200, reason);
    if (head)
        http_forward_headers(headers, head,
                             request->proxy->router->options->answers_cors ? id_and_cors : id_only);
    else
        buffer_append_text(headers, "content-type: text/event-stream; charset=utf-8\r\n");
    http_write_header(headers, "x-request-id", slice_of(request->id.text));
    observe_head(request, headers);
    http_reply_end_head(request->exchange, length);
}

void relay_comment(struct request *request, const struct http_head *head, struct slice comment)
{
    struct relay *relay = &request->relay;
    if (!relay->has_early_head)
        send_head(request, head, -1);
    relay->has_early_head = relay->events = true;

    /* A client that is not reading has no use for more comments. */
    if (!relay->is_backed_up)
        relay->is_backed_up = !http_reply_write(request->exchange, &comment, 1);
}

static void begin_reply(struct request *request, const struct http_head *head)
{
    struct relay *relay = &request->relay;
    struct slice type = http_head_find(head, "content-type");
    relay->status = head->status;
    relay->began_s = clock_now_s();
    relay->events = head_opens_events(head);
    relay->readable = relay->events || (http_is_media_type(type, "application/json") &&
                                        !http_head_find(head, "content-encoding").data);
    relay->opens_response = relay->readable && head->status == 200 && request->leg.lease.target &&
                            request->endpoint->stores_responses;

    /* An event stream keeps no declared length, so that an error event always fits. */
    if (!relay->has_early_head)
        send_head(request, head, relay->events ? -1 : head->length);
    request_free_input(request);
}

static void note_output(struct request *request, uint32_t count)
{
    struct leg *leg = &request->leg;
    struct lease *lease = &leg->lease;
    if (leg->call)
        http_call_progress(leg->call);
    if (!lease->target)
        return;

    if (!lease->prefilling) {
        lease_progressed(lease, loop_now_s(request->proxy->loop));
        if (lease->is_timed && request->relay.events)
            lease_decoded(lease, count, clock_now_s());
        return;
    }

    double now_s = clock_now_s();
    if (request->relay.events) {
        lease->first_token_s = now_s;
        observe_first_token(request, now_s);
    }
    lease_prefilled(lease, now_s);
}

static void read_events(struct request *request, struct slice text)
{
    struct relay *relay = &request->relay;
    struct leg *leg = &request->leg;

    /* The rest of a very long event has no field names to go by. */
    bool has_fragment = relay->mid_event || leg->framer.mid_event;
    if (relay->mid_event)
        event_take(&text, &(struct event){0});
    relay->mid_event = leg->framer.mid_event;

    struct event_summary summary = events_summarise(text);
    observe_outputs(request, summary.outputs);
    relay->said_done |= summary.has_closing;
    if (summary.outputs > 0 || summary.has_closing || has_fragment)
        note_output(request, summary.outputs);
    if (!summary.error.data || relay->error_status != 0)
        return;

    relay->error_status = status_of_error_event(summary.error);
    if (leg->has_output) {
        leg->error_status = relay->error_status;
        observe_failure(leg, CALL_FAILURE_ERROR_EVENT, "its stream had an error event");
    }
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

static enum outcome outcome_of(int status)
{
    if (status < 300)
        return OUTCOME_SUCCESS;
    return status < 500 ? OUTCOME_ENGINE_REFUSAL : OUTCOME_ENGINE_FAILURE;
}

static void end_reply(struct request *request, struct slice text)
{
    take_usage(request, true);
    leg_finish(&request->leg);
    request_settle(request, outcome_of(MAX(request->relay.status, request->relay.error_status)));
    http_reply_end(request->exchange, &text, 1);
    request_destroy(request);
}

/* `text` is whole events, or any part of a reply that has none. */
static void pass_on(struct request *request, struct slice text, bool last)
{
    struct relay *relay = &request->relay;
    struct buffer merged = {0};
    if (relay->merges_usage && relay->events && !request->leg.framer.mid_event &&
        merge_usage(text, &relay->prefill_usage, &merged))
        text = buffer_slice(&merged);

    if (relay->events)
        read_events(request, text);
    else if (text.length > 0)
        note_output(request, 1);
    if (relay->opens_response)
        request_note_holder(request, text);
    if (relay->readable)
        usage_read(&relay->usage, text);

    if (merged.failed)
        request_out_of_memory(request);
    else if (last)
        end_reply(request, text);
    else if (!http_reply_write(request->exchange, &text, 1))
        http_call_pause(request->leg.call, true);
    buffer_free(&merged);
}

/* The client already has a stream's head, so any other reply has to become an error event. */
static void report_as_event(struct request *request, const struct http_head *head,
                            struct slice body)
{
    if (head->status < 300) {
        request_fail(request, OUTCOME_ENGINE_FAILURE,
                     "the engine did not answer with a stream of events");
        return;
    }

    struct engine_error error = {0};
    if (!http_head_find(head, "content-encoding").data)
        error = api_read_error(body);
    request->relay.status = head->status;
    request_settle(request, outcome_of(head->status));
    relay_break(request, head->status,
                error.message[0] ? error.message : "the engine answered with an error status");
    request_destroy(request);
}

void relay_receive(struct request *request, const struct http_head *head, struct slice body,
                   bool last)
{
    if (head && request->relay.has_early_head &&
        (head->status >= 300 || !head_opens_events(head))) {
        report_as_event(request, head, body);
        return;
    }
    if (head)
        begin_reply(request, head);
    pass_on(request, body, last);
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

/* The official clients hang up at a closing or error event, without waiting for the reply to end.
 */
enum outcome relay_client_left(struct request *request)
{
    const struct relay *relay = &request->relay;
    take_usage(request, relay->said_done);
    if (relay->said_done || relay->error_status != 0) {
        leg_finish(&request->leg);
        return outcome_of(MAX(relay->status, relay->error_status));
    }

    /* While the prefill is under way, the decode engine cannot be expected to make progress. */
    struct leg *prefill = split_open_prefill(request);
    leg_abandon(prefill ? prefill : &request->leg);
    return OUTCOME_CLIENT_LEFT;
}

void relay_break(struct request *request, int status, const char *message)
{
    struct buffer event = {0};
    if (request->relay.mid_event)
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
