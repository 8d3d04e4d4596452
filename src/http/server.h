/*
 * The client-facing side: reads whole requests, one at a time on each connection, and writes
 * replies at the client's pace. A server and its exchanges belong to one loop.
 */
#pragma once

#include "base/budget.h"
#include "base/loop.h"
#include "http/headers.h"
#include "http/reader.h"
#include "net/tls_context.h"

struct http_request {
    struct http_head head;
    struct slice method;
    struct slice target; /* Path and query, as sent. */
    struct slice path;   /* As the screen understood it: a part of `target`, or else `path_copy`. */
    char *path_copy;
    const void *route; /* Whatever the screen found for that path. */
    struct buffer body;
    struct budget *budget;   /* Charged with the body's capacity. */
    bool credential_is_ours; /* Its Authorization was meant for the router, and goes no further. */
    bool is_stranger;        /* It has shown no right to the engines' key, and goes without it. */
    bool is_from_tenant;     /* As the screen found. */
    bool is_read_in_parts;   /* The screen sets this; see http_exchange_read_on. */
    bool is_websocket;       /* It is a WebSocket's handshake. */
};

/* Bodies over 1 MiB leave an eighth of the budget, so that they cannot shut ordinary ones out. */
static inline size_t http_body_ceiling(size_t budget_limit, size_t body_bytes)
{
    return body_bytes > MIB ? budget_limit - budget_limit / 8 : budget_limit;
}

void http_request_free(struct http_request *request, struct loop *loop);

/* One request and its reply. The handler holds it until the reply ends or `closed` is called. */
struct http_exchange;

struct http_server_settings {
    void (*handle)(void *context, struct http_exchange *exchange);

    /* May be NULL. Sees each head before its body; returns 0, or a status to refuse with. */
    int (*screen)(void *context, struct http_exchange *exchange, const char **cause);

    /* Must reply at once, to a request that is empty or lacks its body. The connection closes. */
    void (*refuse)(void *context, struct http_exchange *exchange, int status, const char *cause);

    void *context;
    struct tls_context *tls; /* NULL for plain HTTP. */
    struct budget *budget;
    size_t body_bytes_max;
    double stall_timeout_s;
    double idle_timeout_s;
};

struct http_server {
    struct loop *loop;
    struct http_server_settings settings;
    struct list exchanges;
    bool is_draining;
};

void http_server_init(struct http_server *server, struct loop *loop,
                      const struct http_server_settings *settings);
void http_server_adopt(struct http_server *server, int descriptor);

/* From now on each reply is its connection's last, and idle connections close within a second. */
void http_server_drain(struct http_server *server);

/* Asks that every request still open be ended with an error. It may be called again. */
void http_server_expire(struct http_server *server);

bool http_server_has_connections(const struct http_server *server);

/* Closes every connection. */
void http_server_stop(struct http_server *server);

struct http_request *http_exchange_request(struct http_exchange *exchange);

/* False if the client has gone. */
bool http_exchange_peer(const struct http_exchange *exchange, struct sockaddr_storage *address);

/* Header lines to add to the reply, whoever makes it. */
struct buffer *http_exchange_headers(struct http_exchange *exchange);

/* Makes the request the caller's, to free as early or as late as it likes. */
struct http_request http_exchange_take_request(struct http_exchange *exchange);

/* Never called from inside an http_reply function. */
struct http_exchange_events {
    void (*closed)(void *owner);
    void (*drained)(void *owner);  /* May be NULL. */
    void (*expire)(void *owner);   /* May be NULL. The server is stopping: end the reply now. */
    void (*received)(void *owner); /* After http_exchange_read_on: the next part has come. */
};

/* A handler that does not reply at once must watch. */
void http_exchange_watch(struct http_exchange *exchange, const struct http_exchange_events *events,
                         void *owner);

/*
 * A request that is read in parts may be of any length. It is handled once its `body` holds the
 * first part. A handler that watches asks for each further part, which replaces the last. If the
 * server refuses the request meanwhile, the handler hears `closed`. An early reply closes the
 * connection.
 */
bool http_exchange_has_more_body(const struct http_exchange *exchange);
void http_exchange_read_on(struct http_exchange *exchange);

/* Returns the buffer to add header lines to. `reason` may be absent. */
struct buffer *http_reply_begin(struct http_exchange *exchange, int status, struct slice reason);

/* A negative `length` is an unknown one. The head leaves with the first write. */
void http_reply_end_head(struct http_exchange *exchange, int64_t length);

/* Takes up to four parts. False means that the client is behind: wait for `drained`. */
bool http_reply_write(struct http_exchange *exchange, const struct slice *parts, size_t count);

/* These end the reply, and the handler's hold. After an abort the client can tell it is cut. */
void http_reply_end(struct http_exchange *exchange, const struct slice *parts, size_t count);
void http_reply_abort(struct http_exchange *exchange);

/* After http_reply_begin: the rest of a reply whose body is at hand. */
void http_reply_with(struct http_exchange *exchange, const char *content_type,
                     const struct buffer *body);
