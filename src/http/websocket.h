/*
 * Relays a WebSocket between a client and a server, once the server has accepted it. Frames pass
 * unchanged and at once. Each direction holds at most one read, and then stops reading.
 */
#pragma once

#include "http/call.h"
#include "http/server.h"
#include "http/websocket_frames.h"

enum websocket_ending {
    WEBSOCKET_CLIENT_CLOSED, /* These two sent a close frame. */
    WEBSOCKET_SERVER_CLOSED,
    WEBSOCKET_CLIENT_LOST, /* It hung up without one, or stopped reading. */
    WEBSOCKET_SERVER_LOST,
    WEBSOCKET_SERVER_STALLED,
    WEBSOCKET_IDLE,
    WEBSOCKET_SHUT_DOWN,
    WEBSOCKET_NO_MEMORY,
};

struct websocket_plan {
    struct http_exchange *exchange; /* Has had no reply. */
    struct http_call *call;         /* Has just received status 101. */
    const struct buffer *headers;   /* Lines for the client's reply, less the hop-by-hop ones. */
    struct slice first_bytes;       /* What came behind the server's head. */

    /* If set, gets the server's text messages in pieces, with a line feed after each message. */
    void (*read_text)(void *owner, struct slice text);

    /* Called once, and never from inside a websocket function. `code` is that of a close frame. */
    void (*ended)(void *owner, enum websocket_ending ending, unsigned code);
    void *owner;
};

struct websocket;

/* Takes the exchange and the call over. NULL means out of memory, and leaves them as they were. */
struct websocket *websocket_open(const struct websocket_plan *plan);

/* The owner lets go. The socket finishes closing by itself, and then frees itself. */
void websocket_release(struct websocket *socket);
