/*
 * Takes in an upstream's reply, and holds the reply back until it has shown some output. Up to then
 * the client has seen nothing that binds it to this upstream, and another can still take over.
 */
#include "proxy/steps.h"

#include "api/errors.h"
#include "proxy/continuation/continuation.h"
#include "proxy/split.h"

#define HELD_BYTES_MAX (256 * MIB)

/* After an error event only the stream's closing event is still to come. */
static const double error_ending_s = 1;

bool head_opens_events(const struct http_head *head)
{
    return http_is_media_type(http_head_find(head, "content-type"), "text/event-stream") &&
           !http_head_find(head, "content-encoding").data;
}

enum step leg_fail(struct leg *leg, enum call_failure failure, const char *cause)
{
    struct attempt *attempt = &leg->attempt;
    http_call_cancel(attempt->call);
    attempt->call = NULL;
    leg->request->failed_leg = leg;

    /* If the engine has already said what went wrong, only its closing event is missing. */
    if (attempt->error_status != 0 && attempt->held) {
        attempt->held->whole = true;
        return STEP_GO_ON;
    }
    attempt->failure = failure;
    attempt->cause = cause;
    observe_failure(leg, failure, cause);
    return STEP_GO_ON;
}

static enum step hold(struct leg *leg, struct piece piece)
{
    struct request *request = leg->request;
    struct attempt *attempt = &leg->attempt;
    if (!attempt->held)
        attempt->held = held_reply_create(piece.head, &request->proxy->router->body_budget);
    if (!attempt->held || !held_reply_append(attempt->held, piece.text, piece.last))
        return request_fail(request, OUTCOME_EXHAUSTED,
                            "the router has no room for the engine's reply (--max-buffered-bytes)");
    if (attempt->held->body.length > HELD_BYTES_MAX)
        return request_fail(request, OUTCOME_ENGINE_FAILURE, "the engine's reply is over 256 MiB");
    return STEP_WAIT;
}

/* NULL unless the leg's reply is to continue one that the client has. */
static struct join *find_join(const struct leg *leg)
{
    const struct move *move = request_move(leg->request);
    return move && leg == &leg->request->leg ? move->join : NULL;
}

static enum step reject_misfit(struct leg *leg, enum fit fit)
{
    leg->attempt.is_misfit = true;
    leg->attempt.has_diverged = fit == FIT_DIVERGES;
    leg->request->failed_leg = leg;
    return STEP_GO_ON;
}

/* Passes comments on and holds preambles, and leaves the piece at the first output or error. */
static enum step skip_to_output(struct leg *leg, struct piece *piece)
{
    /* An event too long to be held whole cannot be taken back. */
    struct attempt *attempt = &leg->attempt;
    struct join *join = find_join(leg);
    if (join && attempt->framer.mid_event)
        return reject_misfit(leg, FIT_BAD);
    attempt->has_output = attempt->framer.mid_event;

    struct slice rest = piece->text;
    for (struct event event; !attempt->has_output && event_take(&rest, &event);) {
        if (event.kind == EVENT_ERROR) {
            attempt->error_status = api_read_error(event.data).status;
            observe_failure(leg, CALL_FAILURE_ERROR_EVENT, "its stream began with an error event");
            if (attempt->call)
                http_call_hurry(attempt->call, error_ending_s);
            break;
        }

        /* A continuation is held like a preamble until it is known to fit. */
        if (join && event.kind != EVENT_COMMENT) {
            enum fit fit = join_judge(join, &event);
            if (fit == FIT_DIVERGES || fit == FIT_BAD)
                return reject_misfit(leg, fit);
            event.kind = fit == FIT_GOOD ? EVENT_OUTPUT : EVENT_PREAMBLE;
        }
        attempt->has_output = event.kind == EVENT_OUTPUT || event.kind == EVENT_CLOSING;
        piece->text = attempt->has_output ? piece->text : rest;

        if (event.kind == EVENT_PREAMBLE &&
            hold(leg, (struct piece){piece->head, event.text}) == STEP_FAIL)
            return STEP_FAIL;
        if (event.kind == EVENT_COMMENT && event.text.data[0] == ':' && leg == &leg->request->leg)
            heartbeat_send(leg->request, piece->head ? piece->head : &attempt->held->head,
                           event.text);
    }
    return STEP_WAIT;
}

static enum step await_output(struct leg *leg, struct piece piece)
{
    struct request *request = leg->request;
    struct attempt *attempt = &leg->attempt;
    if (!attempt->is_events && attempt->status < 300 && find_join(leg))
        return reject_misfit(leg, FIT_BAD);

    enum step step = STEP_WAIT;
    if (!attempt->is_events)
        attempt->has_output |= attempt->status < 300 &&
                               (piece.text.length > 0 || piece.last || attempt->status == 101);
    else if (!attempt->has_output && attempt->error_status == 0)
        step = skip_to_output(leg, &piece);
    if (step != STEP_WAIT)
        return step;
    if (attempt->call && attempt->has_output && piece.text.length > 0)
        http_call_progress(attempt->call);

    /* A reply whose first read has output need not be copied. */
    if (attempt->has_output && !request->routing.split && !attempt->held) {
        request->reply.piece = piece;
        return STEP_GO_ON;
    }
    if (hold(leg, piece) == STEP_FAIL)
        return STEP_FAIL;

    if (attempt->has_output)
        return request->routing.split ? split_received(leg)
                                      : relay_offer(request, held_reply_take(&attempt->held));
    if (!piece.last)
        return STEP_WAIT;
    if (attempt->is_events && attempt->error_status == 0)
        return leg_fail(leg, CALL_FAILURE_CLOSED, "its stream ended without any output");
    request->failed_leg = leg;
    return STEP_GO_ON;
}

static enum step take(struct leg *leg, struct piece piece)
{
    if (leg->request->phase != PHASE_RELAY)
        return await_output(leg, piece);
    leg->request->reply.piece = piece;
    return step_relay(leg->request);
}

static void begin(struct leg *leg, const struct http_head *head)
{
    leg->attempt.status = head->status;
    leg->attempt.is_events = head->status / 100 == 2 && head_opens_events(head);
    leg->attempt.ends_at_close = head->length == HTTP_LENGTH_UNDECLARED;
    if (leg->lease.target)
        engine_reached(leg->lease.target->engine);
    if (leg->attempt.is_events && leg == &leg->request->leg)
        heartbeat_start(leg->request);
}

/* Where only a close ends a stream, its events are the one sign of whether it was cut. */
static const char *find_cut(const struct leg *leg)
{
    const struct reply *reply = &leg->request->reply;
    if (event_framer_is_midway(&leg->attempt.framer))
        return "it stopped in the middle of an event";
    bool is_unfinished = reply->status != 0 && !reply->said_done && reply->error_status == 0;
    return is_unfinished && endpoint_decoder(leg->request->endpoint)->has_closing_event
               ? "it stopped before its closing event"
               : NULL;
}

static enum step take_events(struct leg *leg, struct piece piece, struct buffer *joined)
{
    bool is_close = piece.last && piece.text.length == 0 && leg->attempt.ends_at_close;
    const char *cut = is_close ? find_cut(leg) : NULL;
    if (cut)
        return leg_fail(leg, CALL_FAILURE_CLOSED, cut);

    piece.text = event_framer_take(&leg->attempt.framer, piece.text, piece.last, joined);
    return piece.text.data ? take(leg, piece) : request_out_of_memory(leg->request);
}

static void on_received(void *owner, const struct http_head *head, struct slice body, bool last)
{
    struct leg *leg = owner;
    struct request *request = leg->request; /* A prefill leg may be gone once its step is done. */
    if (last)
        leg->attempt.call = NULL;
    if (head)
        begin(leg, head);

    struct piece piece = {head, body, last};
    struct buffer joined = {0};
    request_advance(request,
                    leg->attempt.is_events ? take_events(leg, piece, &joined) : take(leg, piece));
    buffer_free(&joined);
}

static void on_failed(void *owner, enum call_failure failure, const char *cause)
{
    struct leg *leg = owner;
    leg->attempt.call = NULL;
    request_advance(leg->request, leg_fail(leg, failure, cause));
}

const struct http_call_events leg_events = {on_received, on_failed};
