/*
 * The driver, which takes a request through its phases:
 *
 *     key -> admit -> pin -> look up -> place -> send -> relay -> end
 *                                        ^        |       |
 *                                        +----- retry <---+
 *
 * A stream that breaks off, or has to leave its engine, goes on to the resume phase. That makes a
 * request for the rest of the reply, which goes through the key and then on from the look-up.
 *
 * A tenant's request reserves a part of its quotas before it is admitted. A request that a model
 * route moves to another model is keyed again, and goes on from there.
 *
 * A compressed body is decompressed before the key, and a WebSocket has a tunnel for its relay.
 *
 * Each phase has one step, which returns "go on", "wait" or "fail". Whatever a step waits for comes
 * back through request_advance. Only this file chooses the next phase, and only it frees a request.
 */
#include "proxy/steps.h"

#include "base/clock.h"
#include "proxy/continuation/continuation.h"
#include "proxy/split.h"

#include <stdlib.h>

static enum step (*const steps[])(struct request *request) = {
    [PHASE_DECOMPRESS] = step_decompress, /* Expands a compressed body. */
    [PHASE_KEY] = step_key,               /* Reads the body for its model and prompt. */
    [PHASE_RESERVE] = step_reserve,       /* Takes a part of its tenant's quotas. */
    [PHASE_ADMIT] = step_admit,           /* Waits for the router's own limits. */
    [PHASE_PIN] = step_pin,               /* Finds the engine that holds a named object. */
    [PHASE_LOOK_UP] = step_look_up,       /* Asks the cache feeds who holds the prompt. */
    [PHASE_PLACE] = step_place,           /* Chooses an engine, or waits for one. */
    [PHASE_SEND] = step_send,             /* Makes an attempt, up to its first output. */
    [PHASE_RETRY] = step_retry,           /* Judges a failed attempt, and backs off or gives up. */
    [PHASE_CHANGE_MODEL] = step_change_model, /* Turns to another model of a route. */
    [PHASE_RELAY] = step_relay,               /* Passes the reply on to the client. */
    [PHASE_RESUME] = step_resume,             /* Makes the request that continues a stream. */
    [PHASE_TUNNEL] = step_tunnel,             /* Passes a WebSocket's frames both ways. */
    [PHASE_RECALL] = step_recall,             /* Pins and looks up without asking anyone. */
    [PHASE_EXPLAIN] = step_explain,           /* Answers with where the request would go. */
};

static enum phase next_phase(const struct request *request)
{
    if (request->failed_leg)
        return PHASE_RETRY;
    const struct move *move = request_move(request);
    if (move && move->is_request_due)
        return PHASE_RESUME;
    if (request->route.is_change_due)
        return PHASE_CHANGE_MODEL;

    switch (request->phase) {
    case PHASE_DECOMPRESS:
    case PHASE_RESUME:
        return PHASE_KEY;
    case PHASE_KEY:
        if (move)
            return PHASE_LOOK_UP;
        return request->is_dry_run ? PHASE_RECALL : PHASE_RESERVE;
    case PHASE_RESERVE:
    case PHASE_CHANGE_MODEL:
        return PHASE_ADMIT;
    case PHASE_ADMIT:
        return request->provider && !request->route.seeks_response ? PHASE_SEND : PHASE_PIN;
    case PHASE_PIN:
        return request->provider ? PHASE_SEND : PHASE_LOOK_UP;
    case PHASE_LOOK_UP:
        return PHASE_PLACE;
    case PHASE_PLACE:
    case PHASE_SEND:
    case PHASE_RETRY:
        /* A reply for the client is an engine's output, or else the last engine's refusal. */
        if (request->reply.piece.head)
            return request->reply.piece.head->status == 101 ? PHASE_TUNNEL : PHASE_RELAY;

        /* Otherwise another attempt is due: a retry, or the decode that follows a prefill. */
        return request->provider || request->phase == PHASE_PLACE || request->leg.lease.target
                   ? PHASE_SEND
                   : PHASE_PLACE;
    case PHASE_RECALL:
        return PHASE_EXPLAIN;
    default:
        return PHASE_END;
    }
}

void request_forget_routing(struct request *request)
{
    struct routing *routing = &request->routing;
    list_remove(&request->reply.silent);
    split_free(request);
    pin_free(&routing->pin);
    lookup_free(routing->lookup);
    vetting_free(routing->vetting);
    alarm_destroy(routing->alarm);
    held_reply_destroy(routing->setback.refusal);
    *routing = (struct routing){0};
    splice_free(&request->leg.body);
}

void request_release_input(struct request *request)
{
    request_forget_routing(request);
    inspection_free(&request->input.inspection);
    decompressing_free(request->input.decompressing);
    request->input.decompressing = NULL;
    buffer_free(&request->input.salt);
    buffer_free(&request->input.query_model);
    buffer_free(&request->input.renamed_target);
    http_request_free(&request->input.http, request->proxy->loop);
}

/* The client hears last, so that it finds the load already returned and the request counted. */
static void finish(struct request *request, bool has_failed)
{
    struct reply *reply = &request->reply;
    struct ending ending = ending_of(request->outcome);
    leg_end_attempt(&request->leg, VERDICT_NONE);
    split_free(request);
    wait_end(request);
    const struct move *move = request_move(request);
    if (move && request->client.methods)
        move_forgo(request, move->cause, move->obstacle);
    billing_settle(request);
    observe_end(request, ending);
    request_release_input(request);
    continuation_free(request);

    if (request->client.methods && has_failed)
        relay_error(request, reply->status >= 300 ? reply->status : ending.own_status,
                    request->proxy->message);
    else if (request->client.methods)
        request->client.methods->end(request->client.self, reply->piece.text);

    list_remove(&request->link);
    held_reply_destroy(reply->held);
    buffer_free(&reply->edited);
    buffer_free(&reply->withheld_error);
    join_destroy(reply->join);
    usage_reader_free(&reply->usage);
    buffer_free(&request->leg.failed);
    model_release(request->model);
    sealing_free(request->sealing);
    tenant_release(request->tenant);
    free(request);
}

void request_advance(struct request *request, enum step step)
{
    while (step == STEP_GO_ON && (request->phase = next_phase(request)) != PHASE_END)
        step = steps[request->phase](request);
    if (step == STEP_FAIL && vacate_undo(request))
        request->phase = PHASE_RELAY;
    else if (step != STEP_WAIT)
        finish(request, step == STEP_FAIL);
}

void request_repeat_step(struct request *request)
{
    request_advance(request, steps[request->phase](request));
}

void request_return_from_helper(struct request *request, enum step (*rest)(struct request *))
{
    request->is_on_helper = false;
    if (request->client.methods)
        request_advance(request, rest(request));
    else
        request_client_left(request);
}

enum step request_fail(struct request *request, enum outcome outcome, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(request->proxy->message, sizeof request->proxy->message, format, arguments);
    va_end(arguments);
    request->outcome = outcome;
    return STEP_FAIL;
}

enum step request_out_of_memory(struct request *request)
{
    return request_fail(request, OUTCOME_EXHAUSTED, "the router is out of memory");
}

struct request *request_create(struct proxy *proxy, struct client client,
                               const struct endpoint *endpoint, bool is_dry_run)
{
    struct request *request = malloc(sizeof *request);
    if (!request)
        return NULL;
    *request = (struct request){
        .proxy = proxy,
        .client = client,
        .endpoint = endpoint,
        .arrived_s = clock_now_s(),
        .is_dry_run = is_dry_run,
        .leg.request = request,
    };
    list_append(&proxy->requests, &request->link);
    list_init(&request->reply.silent);
    wait_init(request);
    return request;
}

void request_start(struct request *request, const struct http_request *incoming)
{
    request->input.http = *incoming;
    request_id_assign(&request->id, incoming, request_options(request), &request->proxy->random);
    observe_arrival(request);
    request_advance(request, step_decompress(request));
}

void request_client_left(void *owner)
{
    struct request *request = owner;
    request->client.methods = NULL;
    if (request->is_on_helper)
        return;
    wait_note_departure(request);
    request->outcome = end_abandoned_attempt(request);
    finish(request, true);
}

void request_client_drained(void *owner)
{
    struct request *request = owner;
    request->reply.is_backed_up = false;
    if (request->phase == PHASE_RELAY)
        http_call_pause(request->leg.attempt.call, false);
}

void request_expire(void *owner)
{
    /* A helper cannot be interrupted, and the server will ask again. */
    struct request *request = owner;
    vacate_end_paused(request);
    if (!request->is_on_helper)
        request_advance(request, request_fail(request, OUTCOME_OVERLOADED,
                                              "the router is shutting down (--shutdown-timeout)"));
}

void proxy_move_stalled_requests(struct proxy *proxy)
{
    LIST_EACH (link, &proxy->requests) {
        struct request *request = CONTAINER_OF(link, struct request, link);
        struct leg *leg = request->phase == PHASE_SEND ? split_open_prefill(request) : NULL;
        if (!leg || !leg_should_move(leg))
            leg = &request->leg;
        if (request->phase == PHASE_SEND && leg_should_move(leg))
            request_advance(request, leg_fail(leg, CALL_FAILURE_TIMEOUT,
                                              "it gave no output, and was found unhealthy"));
        else if (request->phase == PHASE_RELAY && move_from_silence(request))
            request_advance(request, leg_fail(leg, CALL_FAILURE_TIMEOUT,
                                              "it fell silent, and was found unhealthy"));
    }
}
