/* Reads a client's request, within the limits on size and memory. pace.c judges its pace. */
#include "http/exchange.h"

#include "base/problem.h"

#include <math.h>

/* A declared length costs its sender nothing, so memory is committed as the bytes arrive. */
enum {
    SMALL_BODY_GROWTH = 16
};

#define PART_BYTES (256 * KIB)

/* The length of the body that memory will have to hold, or zero if that is not known. */
static size_t declared_length(const struct http_request *request)
{
    return request->is_read_in_parts ? 0 : (size_t)MAX(request->head.length, 0);
}

void exchange_refuse(struct http_exchange *exchange, int status, const char *cause)
{
    const struct http_server_settings *settings = &exchange->server->settings;
    if (exchange->events)
        exchange->events->closed(exchange->owner);
    exchange->events = NULL;
    exchange->state = EXCHANGE_HANDLING;
    exchange->keep_alive = false;
    stream_set_idle(exchange->stream, false);
    settings->refuse(settings->context, exchange, status, cause);
}

static void refuse_read(struct http_exchange *exchange, enum http_read result)
{
    struct problem problem;
    if (result == HTTP_READ_INVALID) {
        problem_set(&problem, "malformed HTTP request: %s", exchange->reader.fault);
        exchange_refuse(exchange, 400, problem.message);
    } else if (result == HTTP_READ_TOO_LARGE) {
        problem_set(&problem, "the request's headers are too large: over %d bytes or %d lines",
                    HTTP_HEAD_BYTES_MAX, HTTP_HEADERS_MAX);
        exchange_refuse(exchange, 431, problem.message);
    } else {
        exchange_refuse(exchange, 503, "the router is out of memory");
    }
}

static bool check_body_length(struct http_exchange *exchange, size_t length)
{
    const struct http_server_settings *settings = &exchange->server->settings;
    struct problem problem;
    if (length > settings->body_bytes_max)
        problem_set(&problem, "the request body is too large: --max-payload-size is %zu bytes",
                    settings->body_bytes_max);
    else if (length > http_body_ceiling(settings->budget->limit, length))
        problem_set(&problem, "the request body is too large: --max-buffered-bytes is %zu bytes",
                    settings->budget->limit);
    else
        return true;

    exchange_refuse(exchange, 413, problem.message);
    return false;
}

/* On failure the request has been refused. */
static bool make_room(struct http_exchange *exchange, size_t extra)
{
    struct http_request *request = &exchange->request;
    struct buffer *body = &request->body;
    size_t needed = body->length + extra;
    if (needed <= body->capacity)
        return true;

    /* A reload may have lowered the limits since the length was declared. */
    size_t whole_length = MAX(needed, declared_length(request));
    if (!check_body_length(exchange, whole_length))
        return false;

    size_t capacity = MAX(needed, 2 * body->capacity);
    if (declared_length(request) > 0)
        capacity =
            MIN(MAX(capacity, MIN(SMALL_BODY_GROWTH * needed, MIB)), declared_length(request));
    capacity = MIN(capacity, exchange->server->settings.body_bytes_max);
    if (needed <= MIB)
        capacity = MIN(capacity, MIB); /* Spare room must not make a small body a large one. */
    size_t ceiling = http_body_ceiling(request->budget->limit, whole_length);
    capacity = MIN(capacity, ceiling);

    size_t growth = capacity - body->capacity;
    if (!budget_take_within(request->budget, growth, ceiling)) {
        exchange_refuse(exchange, 503,
                        "the router has no room for more bodies (--max-buffered-bytes)");
        return false;
    }
    if (!buffer_resize(body, capacity)) {
        budget_return(request->budget, growth);
        refuse_read(exchange, HTTP_READ_NO_MEMORY);
        return false;
    }
    return true;
}

static void begin_body(struct http_exchange *exchange, bool body_has_begun)
{
    struct http_request *request = &exchange->request;
    const char *cause = NULL;
    int status = request_read_target(request, &cause);
    request->budget = exchange->server->settings.budget;

    exchange->state = EXCHANGE_BODY;
    exchange->body_due_s = INFINITY;
    exchange->body_stalled_s = INFINITY;
    exchange->keep_alive = request->head.keep_alive;
    exchange->version_1_0 = request->head.version_1_0;
    exchange->bodiless = slice_is(request->method, "HEAD");

    const struct http_server_settings *settings = &exchange->server->settings;
    if (status == 0 && settings->screen)
        status = settings->screen(settings->context, exchange, &cause);
    if (status != 0) {
        exchange_refuse(exchange, status, cause);
        return;
    }

    if (!check_body_length(exchange, declared_length(request)))
        return;
    if (!body_has_begun && !exchange->version_1_0 &&
        slice_is_caseless(http_head_find(&request->head, "expect"), "100-continue"))
        exchange_send(exchange, &SLICE("HTTP/1.1 100 Continue\r\n\r\n"), 1);
}

static void take_head(struct http_exchange *exchange, struct http_input *input)
{
    bool first_bytes = exchange->reader.head_text.length == 0;
    enum http_read result = http_read_head(&exchange->reader, input, &exchange->request.head);

    if (result == HTTP_READ_DONE) {
        begin_body(exchange, input->length > 0);
    } else if (result != HTTP_READ_MORE) {
        refuse_read(exchange, result);
    } else if (first_bytes && exchange->reader.head_text.length > 0) {
        /* The whole head has one deadline and one idle time, however it is dripped. */
        stream_set_deadline(exchange->stream, exchange->server->settings.stall_timeout_s);
        stream_set_idle(exchange->stream, true);
    }
}

/* Returns true once the body is whole. */
static bool take_body(struct http_exchange *exchange, struct http_input *input)
{
    struct buffer *body = &exchange->request.body;
    struct slice piece;
    enum http_read result = http_read_body(&exchange->reader, input, &piece);
    if (result == HTTP_READ_INVALID) {
        refuse_read(exchange, result);
        return false;
    }

    if (body->capacity > 0 && piece.data == body->data + body->length)
        body->length += piece.length; /* It was read into place. */
    else if (make_room(exchange, piece.length))
        buffer_append(body, piece);
    else
        return false;

    if (result == HTTP_READ_MORE && !exchange->broken)
        exchange_note_pace(exchange, piece.length);
    return result == HTTP_READ_DONE;
}

static void keep_for_later(struct http_exchange *exchange, struct http_input input)
{
    if (!exchange->keep_alive)
        return;
    buffer_append(&exchange->pipelined, (struct slice){input.data, input.length});
    if (exchange->pipelined.failed)
        exchange->keep_alive = false;
    else if (exchange->pipelined.length >= STREAM_SCRATCH_BYTES)
        stream_want_read(exchange->stream, false);
}

static bool has_full_part(const struct http_exchange *exchange)
{
    const struct http_server_settings *settings = &exchange->server->settings;
    return exchange->request.is_read_in_parts && exchange->state == EXCHANGE_BODY &&
           exchange->request.body.length >= MIN(PART_BYTES, settings->body_bytes_max / 2);
}

static void hand_over(struct http_exchange *exchange, bool is_whole)
{
    const struct http_server_settings *settings = &exchange->server->settings;
    exchange->state = EXCHANGE_HANDLING;
    exchange->has_more_body = !is_whole;
    stream_clear_deadline(exchange->stream);
    stream_set_idle(exchange->stream, false);
    if (!is_whole)
        stream_want_read(exchange->stream, false);

    if (exchange->events)
        exchange->events->received(exchange->owner);
    else
        settings->handle(settings->context, exchange);
}

void exchange_take_input(struct http_exchange *exchange, struct http_input input)
{
    if (exchange->state == EXCHANGE_HEAD && exchange->pipelined.length == 0)
        take_head(exchange, &input);
    bool whole = exchange->state == EXCHANGE_BODY && take_body(exchange, &input);
    keep_for_later(exchange, input);
    if ((whole || has_full_part(exchange)) && !exchange->broken)
        hand_over(exchange, whole);
}

bool http_exchange_has_more_body(const struct http_exchange *exchange)
{
    return exchange->has_more_body;
}

/* The time that the handler took is not held against the client's pace. */
void http_exchange_read_on(struct http_exchange *exchange)
{
    buffer_clear(&exchange->request.body);
    exchange->state = EXCHANGE_BODY;
    exchange->body_due_s = INFINITY;
    exchange->body_stalled_s = INFINITY;
    stream_want_read(exchange->stream, true);
    if (!exchange->broken)
        exchange_note_pace(exchange, 0);
}

/* A large body lands in fresh pages, and their faults cost several times what the copy does. */
static size_t turn_bytes(const struct buffer *body)
{
    return body->length < MIB ? STREAM_TURN_BYTES_MAX : STREAM_TURN_BYTES_MAX / 4;
}

/* Once a body of known length has shown that it is large, it is read straight into its buffer. */
static struct http_input next_space(struct http_exchange *exchange)
{
    struct buffer *body = &exchange->request.body;
    if (exchange->state == EXCHANGE_BODY && declared_length(&exchange->request) > 0 &&
        body->length >= STREAM_SCRATCH_BYTES / 2 && make_room(exchange, 1))
        return (struct http_input){body->data + body->length,
                                   MIN(body->capacity - body->length, turn_bytes(body))};
    return (struct http_input){stream_scratch(), STREAM_SCRATCH_BYTES};
}

void exchange_read(void *owner)
{
    struct http_exchange *exchange = owner;
    for (size_t total = 0; total < turn_bytes(&exchange->request.body);) {
        struct http_input space = next_space(exchange);
        ssize_t length = stream_read(exchange->stream, space.data, space.length);
        if (length < 0 || exchange->broken) {
            exchange_close(exchange);
            return;
        }
        if (length > 0)
            exchange_take_input(exchange, (struct http_input){space.data, (size_t)length});
        if ((size_t)length < space.length || exchange->state != EXCHANGE_BODY)
            return;
        total += (size_t)length;
    }
}
