/* What is kept of a stream in case it has to move, and the budget that bounds it. */
#include "proxy/continuation/continuation.h"

#include "api/errors.h"
#include "metrics/metrics.h"

#include <stdlib.h>

/* A move parses the body on the loop, and an engine's death moves hundreds of streams at once. */
#define KEPT_BODY_BYTES_MAX (16 * MIB)

static enum obstacle find_obstacle(const struct request *request)
{
    const struct options *options = request_options(request);
    const struct target *target = request->leg.lease.target;
    if (options->disable_continuation || options->disable_retries)
        return OBSTACLE_DISABLED;
    if (!target || target->engine->make == MAKE_UNKNOWN)
        return OBSTACLE_UNKNOWN_ENGINE;
    if (!(plan_makes(stream_api_of(request->endpoint)) & MAKE_BIT(target->engine->make)))
        return OBSTACLE_ROUTE;
    return request->routing.pin.engine ? OBSTACLE_PINNED : OBSTACLE_NONE;
}

static void refuse_for_budget(struct request *request)
{
    request->reply.obstacle = OBSTACLE_BUDGET;
    metrics_count(METRIC_STREAMS_UNKEPT, NO_LABELS);
}

static size_t request_bytes(const struct http_request *http)
{
    return sizeof(struct continuation) + http->body.capacity + http->head.text.capacity;
}

void continuation_keep(struct request *request)
{
    request->reply.obstacle = find_obstacle(request);
    if (request->reply.obstacle)
        return;

    struct budget *budget = &request->proxy->router->continuation_budget;
    struct http_request *http = &request->input.http;
    size_t bytes = request_bytes(http);
    struct continuation *continuation = malloc(sizeof *continuation);
    if (!continuation || http->body.length > KEPT_BODY_BYTES_MAX ||
        !budget_take_within(budget, bytes, http_body_ceiling(budget->limit, bytes))) {
        free(continuation);
        refuse_for_budget(request);
        return;
    }

    budget_return(http->budget, http->body.capacity);
    http->budget = budget;
    *continuation = (struct continuation){
        .http = *http,
        .transcript.api = stream_api_of(request->endpoint),
        .charged_bytes = bytes,
    };
    *http = (struct http_request){0};
    request->continuation = continuation;
}

void continuation_free(struct request *request)
{
    struct continuation *continuation = request->continuation;
    if (!continuation)
        return;

    /* Freeing the HTTP request returns the charge for its body. */
    move_free(request);
    budget_return(continuation->http.budget,
                  continuation->charged_bytes - continuation->http.body.capacity);
    http_request_free(&continuation->http, request->proxy->loop);
    transcript_free(&continuation->transcript);
    if (continuation->model)
        model_release(continuation->model);
    free(continuation);
    request->continuation = NULL;
}

static bool charge_growth(struct continuation *continuation)
{
    size_t bytes = request_bytes(&continuation->http) + transcript_bytes(&continuation->transcript);
    if (bytes <= continuation->charged_bytes)
        return true;
    if (!budget_take(continuation->http.budget, bytes - continuation->charged_bytes))
        return false;
    continuation->charged_bytes = bytes;
    return true;
}

/* `rest` is the end of the piece, which the client gets only if the stream cannot move. */
static void move_before(struct request *request, struct slice rest, enum call_failure failure,
                        const char *cause)
{
    struct reply *reply = &request->reply;
    if (!move_after_break(request)) {
        continuation_free(request);
        return;
    }

    buffer_append(&reply->withheld_error, rest);
    reply->piece.text.length -= rest.length;
    reply->piece.last = false;
    leg_fail(&request->leg, failure, cause);
}

/* `rest` begins with the error or the abort. */
static void move_at_error(struct request *request, struct slice rest)
{
    struct event event;
    event_take(&(struct slice){rest.data, rest.length}, &event);
    request->leg.attempt.was_aborted = event.kind != EVENT_ERROR;
    if (request->leg.attempt.was_aborted)
        move_before(request, rest, CALL_FAILURE_ERROR_EVENT, "it aborted its reply");
    else if (verdict_of_status(api_read_error(event.data).status) != VERDICT_REFUSED)
        move_before(request, rest, CALL_FAILURE_ERROR_EVENT, "its stream had an error event");
    else
        continuation_free(request);
}

void continuation_read(struct request *request, struct slice events)
{
    struct continuation *continuation = request->continuation;
    if (!continuation)
        return;

    struct transcript *transcript = &continuation->transcript;
    if (request->leg.attempt.framer.mid_event)
        transcript->obstacle = OBSTACLE_UNREADABLE;
    struct slice rest = transcript_read(transcript, events);

    request->reply.obstacle = transcript->obstacle;
    if (!transcript->obstacle && !charge_growth(continuation))
        refuse_for_budget(request);

    /* A stopping engine, or a proxy before a dead one, may end half a reply as if it were whole. */
    bool ends_early = request->reply.piece.last && !transcript->has_finished;
    if (request->reply.obstacle)
        continuation_free(request);
    else if (rest.length > 0)
        move_at_error(request, rest);
    else if (ends_early)
        move_before(request, rest, CALL_FAILURE_CLOSED, "it stopped before its closing event");
}
