/* Whoever gets a request's reply. A connection is one kind of client; see http_client.c. */
#pragma once

#include "base/buffer.h"

struct client_head {
    int status;
    struct slice reason; /* May be absent. */
    const struct buffer
        *headers;   /* Lines, each with its ending. If it failed, so does the reply. */
    int64_t length; /* Negative if unknown. */
};

/* The head comes first and once. After `end` or `abort` the client is not called again. */
struct client_methods {
    void (*head)(void *self, const struct client_head *head);

    /* False means that the client is behind, and will call request_client_drained. */
    bool (*write)(void *self, struct slice text);

    void (*end)(void *self, struct slice text);
    void (*abort)(void *self); /* Ends the reply so that the client can tell that it was cut. */

    /* May be NULL. The request waits no longer, and an attempt begins. It must not end the request.
     */
    void (*sent)(void *self);
};

struct client {
    const struct client_methods *methods;
    void *self;
};

struct http_exchange;
struct client http_client(struct http_exchange *exchange);
