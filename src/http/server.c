#include "http/exchange.h"

#include "base/problem.h"

#include <math.h>
#include <stdlib.h>

/* A declared length costs its sender nothing, so memory is committed as the bytes arrive. */
enum {
    SMALL_BODY_GROWTH = 16
};

/* What one connection may read before the others get their turn. */
#define TURN_BYTES_MAX MIB

static const double linger_s = 10;
static const double body_bytes_per_s_min = 1024;

/* A request may be on its way to a connection that looks idle, and closing would lose it. */
static const double draining_idle_s = 1;

void http_request_free(struct http_request *request)
{
    if (request->body.capacity > 0)
        budget_return(request->budget, request->body.capacity);
    buffer_free(&request->body);
    buffer_free(&request->head.text);
    free(request->path_copy);
    *request = (struct http_request){0};
}

static void close_exchange(void *owner)
{
    struct http_exchange *exchange = owner;
    if (exchange->events)
        exchange->events->closed(exchange->owner);

    list_remove(&exchange->link);
    stream_close(exchange->stream);
    http_reader_free(&exchange->reader);
    http_request_free(&exchange->request);
    buffer_free(&exchange->pipelined);
    buffer_free(&exchange->added_headers);
    buffer_free(&exchange->unsent);
    free(exchange);
}

static void refuse(struct http_exchange *exchange, int status, const char *cause)
{
    const struct http_server_settings *settings = &exchange->server->settings;
    exchange->state = EXCHANGE_HANDLING;
    exchange->keep_alive = false;
    settings->refuse(settings->context, exchange, status, cause);
}

static void refuse_read(struct http_exchange *exchange, enum http_read result)
{
    struct problem problem;
    if (result == HTTP_READ_INVALID) {
        problem_set(&problem, "malformed HTTP request: %s", exchange->reader.fault);
        refuse(exchange, 400, problem.message);
    } else if (result == HTTP_READ_TOO_LARGE) {
        problem_set(&problem, "the request's headers are too large: over %d bytes or %d lines",
                    HTTP_HEAD_BYTES_MAX, HTTP_HEADERS_MAX);
        refuse(exchange, 431, problem.message);
    } else {
        refuse(exchange, 503, "the router is out of memory");
    }
}

static bool check_body_length(struct http_exchange *exchange, size_t length)
{
    size_t limit = exchange->server->settings.body_bytes_max;
    if (length <= limit)
        return true;

    struct problem problem;
    problem_set(&problem, "the request body is too large: --max-payload-size is %zu bytes", limit);
    refuse(exchange, 413, problem.message);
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
    if (!check_body_length(exchange, needed))
        return false;

    size_t capacity = MAX(needed, 2 * body->capacity);
    if (request->head.length > 0)
        capacity =
            MIN(MAX(capacity, MIN(SMALL_BODY_GROWTH * needed, MIB)), (size_t)request->head.length);
    capacity = MIN(capacity, exchange->server->settings.body_bytes_max);

    size_t growth = capacity - body->capacity;
    if (!budget_take(request->budget, growth)) {
        refuse(exchange, 503, "the router has no room for more bodies (--max-buffered-bytes)");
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
    struct slice line = request->head.start_line;
    request->method = slice_cut(&line, ' ');
    line = slice_trim(line);
    request->target = slice_cut(&line, ' ');
    request->budget = exchange->server->settings.budget;

    exchange->state = EXCHANGE_BODY;
    exchange->body_due_s = INFINITY;
    exchange->keep_alive = request->head.keep_alive;
    exchange->version_1_0 = request->head.version_1_0;
    exchange->bodiless = slice_is(request->method, "HEAD");

    const struct http_server_settings *settings = &exchange->server->settings;
    const char *cause = NULL;
    int status = settings->screen ? settings->screen(settings->context, exchange, &cause) : 0;
    if (status != 0) {
        refuse(exchange, status, cause);
        return;
    }

    if (request->head.length > 0 && !check_body_length(exchange, (size_t)request->head.length))
        return;
    if (!body_has_begun && !exchange->version_1_0 &&
        slice_is_caseless(http_head_find(&request->head, "expect"), "100-continue"))
        exchange_send(exchange, &SLICE("HTTP/1.1 100 Continue\r\n\r\n"), 1);
}

static void take_head(struct http_exchange *exchange, struct http_input *input)
{
    bool first_bytes = exchange->reader.head_text.length == 0;
    enum http_read result = http_read_head(&exchange->reader, input, &exchange->request.head);

    if (result == HTTP_READ_DONE)
        begin_body(exchange, input->length > 0);
    else if (result != HTTP_READ_MORE)
        refuse_read(exchange, result);
    else if (first_bytes && exchange->reader.head_text.length >
                                0) /* One deadline for the whole head, however it is dripped. */
        stream_set_deadline(exchange->stream, exchange->server->settings.stall_timeout_s);
}

/* Bytes buy time at the least pace, but no more than one stall's worth can be saved up. */
static void extend_body_deadline(struct http_exchange *exchange, size_t length)
{
    double now_s = loop_now_s(exchange->server->loop);
    double earned_s = exchange->body_due_s + (double)length / body_bytes_per_s_min;
    exchange->body_due_s = MIN(earned_s, now_s + exchange->server->settings.stall_timeout_s);
    stream_set_deadline(exchange->stream, exchange->body_due_s - now_s);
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
        extend_body_deadline(exchange, piece.length);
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

static void take_input(struct http_exchange *exchange, struct http_input input)
{
    if (exchange->state == EXCHANGE_HEAD && exchange->pipelined.length == 0)
        take_head(exchange, &input);
    bool whole = exchange->state == EXCHANGE_BODY && take_body(exchange, &input);
    keep_for_later(exchange, input);

    if (whole && !exchange->broken) {
        const struct http_server_settings *settings = &exchange->server->settings;
        exchange->state = EXCHANGE_HANDLING;
        stream_clear_deadline(exchange->stream);
        settings->handle(settings->context, exchange);
    }
}

/* Once a body of known length has shown that it is large, it is read straight into its buffer. */
static struct http_input next_space(struct http_exchange *exchange)
{
    struct buffer *body = &exchange->request.body;
    if (exchange->state == EXCHANGE_BODY && exchange->request.head.length > 0 &&
        body->length >= STREAM_SCRATCH_BYTES / 2 && make_room(exchange, 1))
        return (struct http_input){body->data + body->length,
                                   MIN(body->capacity - body->length, TURN_BYTES_MAX)};
    return (struct http_input){stream_scratch(), STREAM_SCRATCH_BYTES};
}

static void on_readable(void *owner)
{
    struct http_exchange *exchange = owner;
    for (size_t total = 0; total < TURN_BYTES_MAX;) {
        struct http_input space = next_space(exchange);
        ssize_t length = stream_read(exchange->stream, space.data, space.length);
        if (length < 0 || exchange->broken) {
            close_exchange(exchange);
            return;
        }
        if (length > 0)
            take_input(exchange, (struct http_input){space.data, (size_t)length});
        if ((size_t)length < space.length || exchange->state != EXCHANGE_BODY)
            return;
        total += (size_t)length;
    }
}

static void on_writable(void *owner)
{
    struct http_exchange *exchange = owner;
    exchange->blocked = false;
    exchange_send(exchange, NULL, 0);
    if (exchange->blocked || exchange->broken)
        return;

    if (exchange->state == EXCHANGE_FLUSHING) {
        exchange_recycle(exchange);
    } else if (exchange->state == EXCHANGE_HANDLING) {
        stream_clear_deadline(exchange->stream);
        if (exchange->events && exchange->events->drained)
            exchange->events->drained(exchange->owner);
    }
}

static double limit_wait_s(const struct http_server *server, double usual_s)
{
    return server->is_draining ? MIN(usual_s, draining_idle_s) : usual_s;
}

static void await_request(struct http_exchange *exchange)
{
    const struct http_server *server = exchange->server;
    stream_set_deadline(exchange->stream, limit_wait_s(server, server->settings.idle_timeout_s));
}

static bool is_mid_request(const struct http_exchange *exchange)
{
    return !exchange->broken && exchange->state <= EXCHANGE_BODY &&
           (exchange->reader.in_body || exchange->reader.head_text.length > 0);
}

static void on_expired(void *owner)
{
    struct http_exchange *exchange = owner;
    bool reading = !exchange->broken && exchange->state <= EXCHANGE_BODY;

    if (reading && exchange->pipelined.length > 0) {
        struct buffer early = exchange->pipelined;
        exchange->pipelined = (struct buffer){0};
        stream_want_read(exchange->stream, true);
        await_request(exchange);
        take_input(exchange, (struct http_input){early.data, early.length});
        buffer_free(&early);
    } else if (is_mid_request(exchange)) {
        refuse(exchange, 408, "the request did not arrive in time (--client-timeout)");
    } else {
        close_exchange(exchange);
    }
}

void exchange_recycle(struct http_exchange *exchange)
{
    http_reader_reset(&exchange->reader, HTTP_REQUEST);
    exchange->bodiless = false;
    if (!exchange->keep_alive) {
        exchange->state = EXCHANGE_LINGERING;
        stream_finish_writing(exchange->stream, !exchange->aborted);
        stream_want_read(exchange->stream, true);
        stream_set_deadline(exchange->stream, limit_wait_s(exchange->server, linger_s));
        return;
    }

    /* A pipelined request is taken up from the loop, so that handlers never nest. */
    exchange->state = EXCHANGE_HEAD;
    if (exchange->pipelined.length > 0)
        stream_set_deadline(exchange->stream, 0);
    else
        await_request(exchange);
}

void http_server_init(struct http_server *server, struct loop *loop,
                      const struct http_server_settings *settings)
{
    *server = (struct http_server){.loop = loop, .settings = *settings};
    list_init(&server->exchanges);
}

void http_server_adopt(struct http_server *server, int descriptor)
{
    static const struct stream_events events = {on_readable, on_writable, on_expired};

    struct stream *stream = stream_open(server->loop, descriptor);
    struct tls_context *tls = server->settings.tls;
    bool usable = stream && (!tls || stream_secure(stream, tls, NULL));
    struct http_exchange *exchange = usable ? calloc(1, sizeof *exchange) : NULL;
    if (!exchange) {
        stream_close(stream);
        return;
    }

    exchange->server = server;
    exchange->stream = stream;
    list_append(&server->exchanges, &exchange->link);
    http_reader_reset(&exchange->reader, HTTP_REQUEST);
    stream_own(stream, &events, exchange);
    stream_want_read(stream, true);
    stream_set_deadline(stream, server->settings.stall_timeout_s);
}

void http_server_drain(struct http_server *server)
{
    server->is_draining = true;
    LIST_EACH (link, &server->exchanges) {
        struct http_exchange *exchange = CONTAINER_OF(link, struct http_exchange, link);
        bool idle = exchange->state == EXCHANGE_HEAD && exchange->pipelined.length == 0 &&
                    !is_mid_request(exchange);
        if (idle || exchange->state == EXCHANGE_LINGERING)
            stream_set_deadline(exchange->stream, draining_idle_s);
    }
}

void http_server_expire(struct http_server *server)
{
    LIST_EACH (link, &server->exchanges) {
        struct http_exchange *exchange = CONTAINER_OF(link, struct http_exchange, link);
        if (is_mid_request(exchange))
            refuse(exchange, 503, "the router is shutting down (--shutdown-timeout)");
        else if (exchange->events && exchange->events->expire)
            exchange->events->expire(exchange->owner);
    }
}

bool http_server_has_connections(const struct http_server *server)
{
    return !list_is_empty(&server->exchanges);
}

void http_server_stop(struct http_server *server)
{
    LIST_EACH (link, &server->exchanges)
        close_exchange(CONTAINER_OF(link, struct http_exchange, link));
}

bool http_exchange_peer(const struct http_exchange *exchange, struct sockaddr_storage *address)
{
    socklen_t size = sizeof *address;
    return getpeername(stream_descriptor(exchange->stream), (struct sockaddr *)address, &size) == 0;
}

struct buffer *http_exchange_headers(struct http_exchange *exchange)
{
    return &exchange->added_headers;
}

struct http_request *http_exchange_request(struct http_exchange *exchange)
{
    return &exchange->request;
}

struct http_request http_exchange_take_request(struct http_exchange *exchange)
{
    struct http_request request = exchange->request;
    exchange->request = (struct http_request){0};
    return request;
}

void http_exchange_watch(struct http_exchange *exchange, const struct http_exchange_events *events,
                         void *owner)
{
    exchange->events = events;
    exchange->owner = owner;
}
