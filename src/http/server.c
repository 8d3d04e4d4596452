/* The life of client connections. intake.c reads their requests, and reply.c answers. */
#include "http/exchange.h"

#include <stdlib.h>

static const double linger_s = 10;

/* A request may be on its way to a connection that looks idle, and closing would lose it. */
static const double draining_idle_s = 1;

void http_request_free(struct http_request *request, struct loop *loop)
{
    if (request->body.capacity > 0)
        budget_return(request->budget, request->body.capacity);
    loop_discard(loop, &request->body);
    buffer_free(&request->head.text);
    free(request->path_copy);
    *request = (struct http_request){0};
}

void exchange_close(void *owner)
{
    struct http_exchange *exchange = owner;
    if (exchange->events)
        exchange->events->closed(exchange->owner);

    list_remove(&exchange->link);
    stream_close(exchange->stream);
    http_reader_free(&exchange->reader);
    http_request_free(&exchange->request, exchange->server->loop);
    buffer_free(&exchange->pipelined);
    buffer_free(&exchange->added_headers);
    buffer_free(&exchange->unsent);
    free(exchange);
}

static void on_writable(void *owner)
{
    struct http_exchange *exchange = owner;
    bool was_blocked = exchange->blocked;
    exchange_flush(exchange);
    if (exchange->blocked || exchange->broken)
        return;

    if (exchange->state == EXCHANGE_FLUSHING) {
        exchange_recycle(exchange);
    } else if (exchange->state == EXCHANGE_HANDLING && was_blocked) {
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
    stream_set_idle(exchange->stream, true);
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
        exchange_take_input(exchange, (struct http_input){early.data, early.length});
        buffer_free(&early);
    } else if (reading && exchange->state == EXCHANGE_BODY) {
        exchange_check_pace(exchange);
    } else if (is_mid_request(exchange)) {
        exchange_refuse_late(exchange);
    } else {
        exchange_close(exchange);
    }
}

void exchange_recycle(struct http_exchange *exchange)
{
    http_reader_reset(&exchange->reader, HTTP_REQUEST);
    exchange->bodiless = false;
    if (!exchange->keep_alive) {
        exchange->state = EXCHANGE_LINGERING;
        stream_set_idle(exchange->stream, true);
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
    static const struct stream_events events = {exchange_read, on_writable, on_expired,
                                                exchange_close};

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
    stream_set_idle(stream, true);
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
            exchange_refuse(exchange, 503, "the router is shutting down (--shutdown-timeout)");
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
    loop_run_deferred(server->loop);
    LIST_EACH (link, &server->exchanges)
        exchange_close(CONTAINER_OF(link, struct http_exchange, link));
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
