/*
 * Takes in an engine's reply, and holds the reply back until it has shown some output. Up to then
 * the client has seen nothing that binds it to this engine, and another can still take over.
 */
#include "proxy/request.h"

#include "api/errors.h"

#define HELD_BYTES_MAX (256 * MIB)

/* After an error event only the stream's closing event is still to come. */
static const double error_ending_s = 1;

bool head_opens_events(const struct http_head *head)
{
    return http_is_media_type(http_head_find(head, "content-type"), "text/event-stream") &&
           !http_head_find(head, "content-encoding").data;
}

int status_of_error_event(struct slice data)
{
    int status = api_read_error(data).status;
    return status != 0 ? status : 500;
}

static void begin(struct leg *leg, const struct http_head *head)
{
    leg->status = head->status;
    leg->is_events = head->status < 300 && head_opens_events(head);
    leg->ends_at_close = head->length == HTTP_LENGTH_UNDECLARED;
    if (leg->lease.target)
        engine_reached(leg->lease.target->engine);
    if (leg->is_events && leg == &leg->request->leg)
        heartbeat_start(leg->request);
}

/* False means that the request has finished. `head` is needed only the first time. */
static bool hold(struct leg *leg, const struct http_head *head, struct slice text, bool last)
{
    struct request *request = leg->request;
    if (!leg->held)
        leg->held = held_reply_create(head, &request->proxy->router->body_budget);
    if (!leg->held || !held_reply_append(leg->held, text, last)) {
        request_fail(request, OUTCOME_EXHAUSTED,
                     "the router has no room for the engine's reply (--max-buffered-bytes)");
        return false;
    }
    if (leg->held->body.length > HELD_BYTES_MAX) {
        request_fail(request, OUTCOME_ENGINE_FAILURE, "the engine's reply is over 256 MiB");
        return false;
    }
    return true;
}

/*
 * Passes comments on and holds preambles, and leaves `events` at the first output or error.
 * False means that the request has finished.
 */
static bool skip_to_output(struct leg *leg, const struct http_head *head, struct slice *events)
{
    /* An event too long to be held whole cannot be taken back. */
    leg->has_output = leg->framer.mid_event;

    struct slice rest = *events;
    for (struct event event; !leg->has_output && event_take(&rest, &event); *events = rest) {
        if (event.kind == EVENT_ERROR) {
            leg->error_status = status_of_error_event(event.data);
            observe_failure(leg, CALL_FAILURE_ERROR_EVENT, "its stream began with an error event");
            if (leg->call)
                http_call_hurry(leg->call, error_ending_s);
            break;
        }
        if (event.kind == EVENT_OUTPUT || event.kind == EVENT_CLOSING) {
            leg->has_output = true;
            break;
        }

        if (event.kind == EVENT_PREAMBLE && !hold(leg, head, event.text, false))
            return false;
        if (event.kind == EVENT_COMMENT && event.text.data[0] == ':' && leg == &leg->request->leg)
            heartbeat_send(leg->request, head ? head : &leg->held->head, event.text);
    }
    return true;
}

static void await_output(struct leg *leg, const struct http_head *head, struct slice text,
                         bool last)
{
    struct request *request = leg->request;
    if (!leg->is_events)
        leg->has_output |= leg->status < 300 && (text.length > 0 || last);
    else if (!leg->has_output && leg->error_status == 0 && !skip_to_output(leg, head, &text))
        return;
    if (leg->call && leg->has_output && text.length > 0)
        http_call_progress(leg->call);

    if (leg->has_output && !request->split && (head && !leg->held)) {
        relay_receive(request, head, text, last);
        return;
    }
    if (!hold(leg, head, text, last))
        return;

    if (leg->has_output && request->split) {
        split_received(leg);
    } else if (leg->has_output) {
        struct held_reply *reply = leg->held;
        leg->held = NULL;
        relay_held(request, reply);
    } else if (last && leg->is_events && leg->error_status == 0) {
        leg_failed(leg, CALL_FAILURE_CLOSED, "its stream ended without any output");
    } else if (last) {
        leg_refused(leg);
    }
}

static void take(struct leg *leg, const struct http_head *head, struct slice text, bool last)
{
    if (leg->request->relay.status != 0)
        relay_receive(leg->request, NULL, text, last);
    else
        await_output(leg, head, text, last);
}

/* The four APIs that generate text all end their streams with a closing event. */
static bool lacks_closing_event(const struct leg *leg)
{
    const struct request *request = leg->request;
    return request->relay.status != 0 && !request->relay.said_done &&
           request->relay.error_status == 0 && request->endpoint->output_limit != LIMIT_NONE &&
           slice_starts_with(slice_of(request->endpoint->route), "/v1/");
}

void leg_received(void *owner, const struct http_head *head, struct slice body, bool last)
{
    struct leg *leg = owner;
    if (last)
        leg->call = NULL;
    if (head)
        begin(leg, head);
    if (!leg->is_events) {
        take(leg, head, body, last);
        return;
    }

    /* Where only a close ends the reply, the events are the one sign of whether it was cut. */
    if (last && body.length == 0 && leg->ends_at_close && event_framer_is_midway(&leg->framer)) {
        leg_failed(leg, CALL_FAILURE_CLOSED, "it stopped in the middle of an event");
        return;
    }

    if (last && body.length == 0 && leg->ends_at_close && lacks_closing_event(leg)) {
        leg_failed(leg, CALL_FAILURE_CLOSED, "it stopped before its closing event");
        return;
    }

    struct buffer joined = {0};
    struct slice events = event_framer_take(&leg->framer, body, last, &joined);
    if (events.data)
        take(leg, head, events, last);
    else
        request_out_of_memory(leg->request);
    buffer_free(&joined);
}
