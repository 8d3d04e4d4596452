#include "http/call.h"

#include "net/dial.h"

#include <stdlib.h>

/* A larger body is sent at once, while it is still in the processor's cache. */
#define DEFERRED_BYTES_MAX (64 * KIB)

/* How soon after our last write a close, or a reset, can still have crossed it. */
static const double crossing_close_s = 0.1;
static const double crossing_reset_s = 1;

struct http_call {
    struct http_pool *pool;
    struct http_call_plan plan;
    const struct http_call_events *events;
    void *owner;

    struct dial *dial;
    struct stream *stream;
    struct http_reader reader;
    double deadline_s;
    double written_s;
    size_t written;
    const char *fault; /* Found behind good bytes, and reported after them. */

    const char *lateness; /* What it means if the present deadline passes. */

    bool asks_head_only;
    bool body_has_begun;
    bool sent;
    bool may_be_stale;       /* The connection was pooled, and nothing has come from it. */
    bool may_have_been_read; /* By the server, on a pooled connection that then closed. */
    bool reusable;
    bool ends_at_close;
};

void http_begin_request(struct buffer *head, struct slice method, const struct url *url,
                        struct slice target)
{
    buffer_append(head, method);
    buffer_append_byte(head, ' ');
    buffer_append_text(head, url->path);
    buffer_append(head, target);
    buffer_append_text(head, " HTTP/1.1\r\nhost: ");
    buffer_append_text(head, url->authority);
    buffer_append_text(head, "\r\n");
}

void http_call_cancel(struct http_call *call)
{
    if (!call)
        return;
    dial_cancel(call->dial);
    stream_close(call->stream);
    http_reader_free(&call->reader);
    buffer_free(&call->plan.head);
    free(call);
}

struct stream *http_call_take_stream(struct http_call *call)
{
    struct stream *stream = call->stream;
    call->stream = NULL;
    http_call_cancel(call);
    return stream;
}

static void fail(struct http_call *call, enum call_failure failure, const char *cause)
{
    const struct http_call_events *events = call->events;
    void *owner = call->owner;
    http_call_cancel(call);
    events->failed(owner, failure, cause);
}

static void finish(struct http_call *call, const struct http_head *head, struct slice body)
{
    const struct http_call_events *events = call->events;
    void *owner = call->owner;
    if (call->reusable) {
        http_pool_give(call->pool, call->plan.url, call->stream);
        call->stream = NULL;
    }
    http_call_cancel(call);
    events->received(owner, head, body, true);
}

static void set_deadline(struct http_call *call, bool paused)
{
    const struct http_timeouts *timeouts = &call->plan.timeouts;
    double left_s = call->deadline_s - loop_now_s(call->pool->loop);
    double step_s = call->body_has_begun ? timeouts->idle_s : timeouts->first_byte_s;

    call->lateness = "its whole reply took too long";
    if (!paused && step_s > 0 && step_s < left_s) {
        left_s = step_s;
        call->lateness = call->body_has_begun ? "it fell idle in the middle of its reply"
                                              : "its first byte took too long";
    }
    stream_set_deadline(call->stream, call->fault ? 0 : left_s);
}

void http_call_progress(struct http_call *call)
{
    call->body_has_begun = true;
    set_deadline(call, false);
}

void http_call_hurry(struct http_call *call, double limit_s)
{
    call->deadline_s = MIN(call->deadline_s, loop_now_s(call->pool->loop) + limit_s);
    set_deadline(call, false);
}

static void on_writable(void *owner)
{
    struct http_call *call = owner;
    struct slice parts[STREAM_PARTS_MAX];
    size_t count = call->plan.body_parts + 1;
    size_t skipped = 0;
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        struct slice part = i == 0 ? buffer_slice(&call->plan.head) : call->plan.body[i - 1];
        size_t skip = MIN(part.length, call->written - skipped);
        parts[i] = slice_after(part, skip);
        skipped += skip;
        left += parts[i].length;
    }

    /* A failed write is left for the next read to report: the server may have said why. */
    ssize_t written = stream_write(call->stream, parts, count);
    if (written > 0)
        call->written += (size_t)written;
    call->written_s = loop_now_s(call->pool->loop);
    call->sent = written == (ssize_t)left;
    stream_want_write(call->stream, written >= 0 && !call->sent);
}

/* Passes over informational replies such as 100 Continue. */
static enum http_read read_final_head(struct http_call *call, struct http_input *input,
                                      struct http_head *head)
{
    enum http_read result;
    while ((result = http_read_head(&call->reader, input, head)) == HTTP_READ_DONE &&
           head->status < 200 && !(head->status == 101 && call->plan.opens_websocket)) {
        buffer_free(&head->text);
        http_reader_reset(&call->reader, HTTP_RESPONSE);
    }
    return result;
}

static void begin_body(struct http_call *call, const struct http_head *head)
{
    if (call->asks_head_only || head->status == 204 || head->status == 304)
        http_reader_expect_no_body(&call->reader);
    call->reusable = head->keep_alive && call->sent;
    call->ends_at_close = head->length == HTTP_LENGTH_UNDECLARED;

    /* A server that answers early does not want the rest, and our owner may now free it. */
    stream_want_write(call->stream, false);
    buffer_free(&call->plan.head);
}

/* The event may cancel the call, so it comes last. */
static void take_body(struct http_call *call, const struct http_head *head, struct http_input input)
{
    struct slice body;
    enum http_read result = http_read_body(&call->reader, &input, &body);
    if (result == HTTP_READ_DONE) {
        call->reusable &= input.length == 0;
        finish(call, head, body);
        return;
    }

    if (result == HTTP_READ_INVALID)
        call->fault = call->reader.fault;
    if (call->fault || (body.length > 0 && !call->plan.owner_judges_progress))
        http_call_progress(call);
    if (head || body.length > 0)
        call->events->received(call->owner, head, body, false);
}

static void take_switch(struct http_call *call, const struct http_head *head,
                        struct http_input input)
{
    if (call->sent && http_names_websocket(head->headers))
        call->events->received(call->owner, head, (struct slice){input.data, input.length}, false);
    else
        fail(call, CALL_FAILURE_MALFORMED, "it switched protocols, but not to a WebSocket");
}

static void take_head(struct http_call *call, struct http_input input)
{
    struct http_head head;
    switch (read_final_head(call, &input, &head)) {
    case HTTP_READ_MORE:
        break;
    case HTTP_READ_DONE:
        if (head.status == 101) {
            take_switch(call, &head, input);
        } else {
            begin_body(call, &head);
            take_body(call, &head, input);
        }
        buffer_free(&head.text);
        break;
    case HTTP_READ_INVALID:
        fail(call, CALL_FAILURE_MALFORMED, call->reader.fault);
        break;
    case HTTP_READ_TOO_LARGE:
        fail(call, CALL_FAILURE_MALFORMED, "the reply's headers are too large");
        break;
    case HTTP_READ_NO_MEMORY:
        fail(call, CALL_FAILURE_LOCAL, "out of memory");
        break;
    }
}

static bool start_dial(struct http_call *call);

/*
 * Whether the server closed an idle connection just as we used it, and so never read the request.
 * That is certain if its kernel did not acknowledge our bytes. A server that closes with bytes
 * unread resets the connection, though some first send an orderly close.
 */
static bool close_crossed_request(const struct http_call *call, bool orderly)
{
    double waited_s = loop_now_s(call->pool->loop) - call->written_s;
    return call->may_be_stale && (!call->sent || stream_has_unacknowledged_bytes(call->stream) ||
                                  waited_s < (orderly ? crossing_close_s : crossing_reset_s));
}

static void take_close(struct http_call *call, bool orderly)
{
    const char *cause = orderly ? "the connection was closed" : stream_fault(call->stream);
    if (call->ends_at_close && orderly) {
        finish(call, NULL, NO_SLICE);
    } else if (!call->reader.in_body && stream_was_rejected(call->stream)) {
        /* In TLS 1.3 the server judges our certificate after our side of the handshake is over. */
        fail(call, CALL_FAILURE_CONNECT, cause);
    } else if (!close_crossed_request(call, orderly)) {
        fail(call, CALL_FAILURE_CLOSED, cause);
    } else {
        call->may_have_been_read = call->sent && !stream_has_unacknowledged_bytes(call->stream);
        stream_close(call->stream);
        call->stream = NULL;
        if (!start_dial(call))
            fail(call, CALL_FAILURE_LOCAL, "out of memory");
    }
}

static void on_expired(void *owner)
{
    struct http_call *call = owner;
    if (call->fault)
        fail(call, CALL_FAILURE_MALFORMED, call->fault);
    else
        fail(call, CALL_FAILURE_TIMEOUT, call->lateness);
}

static void on_readable(void *owner)
{
    struct http_call *call = owner;
    if (call->fault) {
        on_expired(call);
        return;
    }

    char *scratch = stream_scratch();
    ssize_t length = stream_read(call->stream, scratch, STREAM_SCRATCH_BYTES);
    if (length < 0) {
        take_close(call, length == STREAM_ENDED);
    } else if (length > 0) {
        struct http_input input = {scratch, (size_t)length};
        call->may_be_stale = false;
        if (call->reader.in_body)
            take_body(call, NULL, input);
        else
            take_head(call, input);
    }
}

static void send_on(struct http_call *call, struct stream *stream, bool pooled)
{
    static const struct stream_events events = {on_readable, on_writable, on_expired};

    call->stream = stream;
    call->may_be_stale = pooled;
    call->written = 0;
    call->sent = false;
    stream_own(stream, &events, call);
    stream_want_read(stream, true);
    set_deadline(call, false);

    if (slices_length(call->plan.body, call->plan.body_parts) <= DEFERRED_BYTES_MAX)
        stream_write_soon(stream);
    else
        on_writable(call);
}

static void on_dialled(void *owner, struct stream *stream, enum call_failure failure,
                       const char *cause)
{
    struct http_call *call = owner;
    call->dial = NULL;
    if (stream)
        send_on(call, stream, false);
    else if (call->may_have_been_read && call_failed_to_connect(failure))
        fail(call, CALL_FAILURE_CLOSED, "the connection was closed");
    else
        fail(call, failure, cause);
}

static bool start_dial(struct http_call *call)
{
    double timeout_s = MIN(call->plan.timeouts.connect_s, call->plan.timeouts.total_s);
    call->dial = dial_start(call->pool->loop, call->plan.url, timeout_s, on_dialled, call);
    return call->dial != NULL;
}

struct http_call *http_call_start(struct http_pool *pool, const struct http_call_plan *plan,
                                  const struct http_call_events *events, void *owner)
{
    struct http_call *call = plan->head.failed ? NULL : malloc(sizeof *call);
    if (!call) {
        free(plan->head.data);
        return NULL;
    }
    *call = (struct http_call){
        .pool = pool,
        .plan = *plan,
        .events = events,
        .owner = owner,
        .deadline_s = loop_now_s(pool->loop) + plan->timeouts.total_s,
        .asks_head_only = slice_starts_with(buffer_slice(&plan->head), "HEAD "),
    };
    http_reader_reset(&call->reader, HTTP_RESPONSE);

    struct stream *pooled = http_pool_take(pool, plan->url);
    if (pooled) {
        send_on(call, pooled, true);
    } else if (!start_dial(call)) {
        http_call_cancel(call);
        return NULL;
    }
    return call;
}

void http_call_hand_over(struct http_call *call, const struct http_call_events *events, void *owner)
{
    call->events = events;
    call->owner = owner;
}

void http_call_pause(struct http_call *call, bool paused)
{
    stream_want_read(call->stream, !paused);
    set_deadline(call, paused);
}
