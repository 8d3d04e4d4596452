/*
 * A client connection, shared by server.c, which reads, and reply.c, which writes.
 *
 *     HEAD -> BODY -> HANDLING -> FLUSHING -> HEAD, or LINGERING and then closed
 *
 * A request that is read in parts goes back from HANDLING to BODY for each part.
 * A WebSocket stays in HANDLING, and websocket.c reads and writes its stream.
 */
#pragma once

#include "http/server.h"
#include "net/stream.h"

enum exchange_state {
    EXCHANGE_HEAD,
    EXCHANGE_BODY,
    EXCHANGE_HANDLING,
    EXCHANGE_FLUSHING,

    /* Closing on unread input would reset the connection and could destroy the reply. */
    EXCHANGE_LINGERING,
};

struct http_exchange {
    struct list link;
    struct http_server *server;
    struct stream *stream;
    enum exchange_state state;

    struct http_reader reader;
    struct http_request request;
    struct buffer pipelined; /* Read early; it belongs to later requests. */
    struct buffer added_headers;
    struct buffer unsent;

    /* pace.c keeps these while a body arrives. */
    double body_due_s;      /* When the body will have fallen too far behind the least pace. */
    double body_stalled_s;  /* When it will count as stalled, and give way to other requests. */
    size_t budget_refusals; /* As the budget had counted them when the body last kept pace. */
    bool is_stalled;

    const struct http_exchange_events *events;
    void *owner;

    bool has_more_body; /* Than the parts that the handler has been given. */
    bool keep_alive;
    bool version_1_0;
    bool bodiless; /* The reply, by the request's method or by its own status. */
    bool chunked;
    bool aborted;
    bool blocked; /* Waiting for the socket to take `unsent`. */
    bool broken;  /* To be closed on the loop's next turn. */
};

/* Writes what it can of `unsent` and `parts`, now or before the loop waits, and keeps the rest. */
void exchange_send(struct http_exchange *exchange, const struct slice *parts, size_t count);

/* Writes what it can of `unsent` now. */
void exchange_flush(struct http_exchange *exchange);

/* Moves on from FLUSHING, once all is sent. Calls no handler. */
void exchange_recycle(struct http_exchange *exchange);

/* These two are stream events, and take the exchange. */
void exchange_read(void *owner);
void exchange_close(void *owner);

/* Sets the method and target from the head. Returns 0, or a status to refuse with. */
int request_read_target(struct http_request *request, const char **cause);

void exchange_take_input(struct http_exchange *exchange, struct http_input input);
void exchange_refuse(struct http_exchange *exchange, int status, const char *cause);
void exchange_refuse_late(struct http_exchange *exchange);

/* Counts `length` more bytes of an unfinished body, and sets the stream's deadline. */
void exchange_note_pace(struct http_exchange *exchange, size_t length);

/* At that deadline. Either refuses the request or sets another deadline. */
void exchange_check_pace(struct http_exchange *exchange);
