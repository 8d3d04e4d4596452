/* The relay step: each read from the upstream becomes one write to the client. */
#include "proxy/steps.h"

#include "api/errors.h"
#include "base/clock.h"
#include "http/forward.h"
#include "proxy/continuation/continuation.h"
#include "proxy/respond.h"

/* `head` is NULL for a stream that no engine has answered yet. */
const struct buffer *relay_write_headers(struct request *request, const struct http_head *head)
{
    static const char *const cors[] = {"access-control-allow-origin",
                                       "access-control-allow-credentials"};
    static const char *const limits[] = {RATE_LIMIT_HEADERS};
    const char *dropped[2 + COUNT_OF(cors) + COUNT_OF(limits)] = {"x-request-id"};
    size_t count = 1;
    for (size_t i = 0; request_options(request)->answers_cors && i < COUNT_OF(cors); i++)
        dropped[count++] = cors[i];
    for (size_t i = 0; request->tenant && i < COUNT_OF(limits); i++)
        dropped[count++] = limits[i];

    struct buffer *headers = &request->proxy->headers;
    buffer_clear(headers);
    if (head)
        http_forward_headers(headers, head, dropped);
    else
        buffer_append_text(headers, "content-type: text/event-stream; charset=utf-8\r\n");
    http_write_header(headers, "x-request-id", slice_of(request->id.text));
    if (request->tenant)
        account_write_headers(request->tenant, headers);
    observe_head(request, headers);
    return headers;
}

static void send_head(struct request *request, const struct http_head *head, int64_t length)
{
    const struct buffer *headers = relay_write_headers(request, head);
    struct slice reason = head ? head->start_line : NO_SLICE;
    slice_cut(&reason, ' ');
    slice_cut(&reason, ' ');
    request->client.methods->head(
        request->client.self,
        &(struct client_head){head ? head->status : 200, reason, headers, length});
}

void relay_comment(struct request *request, const struct http_head *head, struct slice comment)
{
    struct reply *reply = &request->reply;
    if (!reply->has_early_head)
        send_head(request, head, -1);
    reply->has_early_head = reply->events = true;

    /* A client that is not reading has no use for more comments. */
    if (!reply->is_backed_up)
        reply->is_backed_up = !request->client.methods->write(request->client.self, comment);
}

enum step relay_offer(struct request *request, struct held_reply *held)
{
    /* The client must not be able to see the charge for a reply that it already has. */
    budget_return(held->budget, held->charged_bytes);
    held->charged_bytes = 0;
    if (held->whole)
        held->head.length = MAX(held->head.length, (int64_t)held->body.length);

    request->reply.held = held;
    request->reply.piece = (struct piece){&held->head, buffer_slice(&held->body), held->whole};
    return STEP_GO_ON;
}

/* The client already has a stream's head, so any other reply has to become an error event. */
static enum step report_as_event(struct request *request, struct piece piece)
{
    int status = piece.head->status;
    if (status < 300)
        return request_fail(request, OUTCOME_ENGINE_FAILURE,
                            "the engine did not answer with a stream of events");

    struct engine_error error = {0};
    if (!http_head_find(piece.head, "content-encoding").data)
        error = api_read_error(piece.text);
    request->reply.status = status;
    return request_fail(request, outcome_of_status(status), "%s",
                        error.message[0] ? error.message
                                         : "the engine answered with an error status");
}

static enum step begin_reply(struct request *request, const struct http_head *head)
{
    struct reply *reply = &request->reply;
    bool events = head_opens_events(head);
    if (reply->has_early_head && (head->status >= 300 || !events))
        return report_as_event(request, reply->piece);

    reply->status = head->status;
    reply->began_s = clock_now_s();
    reply->events = events;
    readers_choose(request, head);

    /* An event stream keeps no declared length, so that an error event always fits. */
    if (!reply->has_early_head)
        send_head(request, head, events || request->sealing ? -1 : head->length);
    if (events && request->leg.attempt.has_output)
        continuation_keep(request);
    request_release_input(request);
    return STEP_GO_ON;
}

static void resume_reply(struct request *request, const struct http_head *head)
{
    move_complete(request);
    readers_choose(request, head);
    request_release_input(request);
}

/* The last piece is left for the driver, which first returns the request's load. */
enum step step_relay(struct request *request)
{
    struct reply *reply = &request->reply;
    if (request_move(request))
        resume_reply(request, reply->piece.head);
    else if (reply->piece.head && begin_reply(request, reply->piece.head) == STEP_FAIL)
        return STEP_FAIL;

    readers_read(request);
    if (reply->edited.failed)
        return request_out_of_memory(request);
    if (reply->is_unjoinable)
        return request_fail(
            request, OUTCOME_ENGINE_FAILURE,
            "the engine that continued the reply sent an event that does not fit it");
    if (reply->piece.last) {
        readers_finish(request, true);
        request->outcome = end_relayed_attempt(request);
        return STEP_GO_ON;
    }

    /* A reader may have ended the attempt, at an error event that the client is not to see. */
    if (!request->client.methods->write(request->client.self, reply->piece.text) &&
        !request->failed_leg)
        http_call_pause(request->leg.attempt.call, true);
    reply->piece.head = NULL;
    held_reply_destroy(held_reply_take(&reply->held));
    buffer_free(&reply->edited);
    return request->failed_leg ? STEP_GO_ON : STEP_WAIT;
}

/* Once a reply has begun, it ends in a way that the client cannot take for success. */
void relay_error(struct request *request, int status, const char *message)
{
    const struct reply *reply = &request->reply;
    struct client client = request->client;
    if (reply->status == 0 && !reply->has_early_head) {
        struct buffer headers = {0};
        if (request->tenant)
            account_write_headers(request->tenant, &headers);
        respond_refusal_as(&request->id, client, status, message, request->ticket.retry_after_s,
                           buffer_slice(&headers));
        buffer_free(&headers);
        return;
    }

    if (request->outcome == OUTCOME_ENGINE_FAILURE && reply->withheld_error.length > 0) {
        client.methods->end(client.self, buffer_slice(&reply->withheld_error));
        return;
    }

    struct buffer event = {0};
    if (reply->mid_event)
        buffer_append_text(&event, "\n\n");
    api_write_error_event(&event, &(struct api_error){status, message, request->id.text},
                          endpoint_decoder(request->endpoint)->names_error_events);
    if (reply->events && !event.failed)
        client.methods->end(client.self, buffer_slice(&event));
    else
        client.methods->abort(client.self);
    buffer_free(&event);
}
