/* A ZeroMQ socket on an event loop. It belongs to that loop's thread, and no call blocks. */
#pragma once

#include "base/loop.h"
#include "base/problem.h"
#include "base/slice.h"

#include <zmq.h>

enum {
    WIRE_FRAMES_MAX = 64
};

/* Borrowed until the callback returns. */
struct wire_message {
    const struct slice *frames;
    size_t count;   /* At least one. */
    bool truncated; /* Frames after the first WIRE_FRAMES_MAX were dropped. */
};

/* Callbacks come on a later turn of the loop. They may send on any socket, or close it. */
struct wire_plan {
    int type; /* ZMQ_SUB, ZMQ_ROUTER and so on. */

    /*
     * A peer that sends a larger frame is disconnected. If it was we who connected, ZeroMQ does not
     * try that peer again.
     */
    size_t frame_bytes_max;

    /* Messages that may wait, for each peer and direction. Zero means no limit. */
    int queue_length;

    void *owner;
    void (*received)(void *owner, const struct wire_message *message);

    /*
     * Optional. A peer has completed its handshake, or a connection has ended, even one that never
     * got that far. These notices are not ordered with the messages.
     */
    void (*link_changed)(void *owner, bool connected);
};

struct wire_socket;

/* Copies `plan`. NULL means failure. */
struct wire_socket *wire_open(struct loop *loop, const struct wire_plan *plan,
                              struct problem *problem);

/* Accepts NULL. Drops what is unsent, and no callback follows. */
void wire_close(struct wire_socket *socket);

/* Takes an endpoint such as tcp://127.0.0.1:5557 or tcp://[::1]:0. Port 0 picks a free one. */
bool wire_bind(struct wire_socket *socket, const char *endpoint, struct problem *problem);

/* Where the socket was last bound, with the real port. Lasts as long as the socket. */
const char *wire_endpoint(const struct wire_socket *socket);
uint16_t wire_port(const struct wire_socket *socket);

/* Keeps trying, also after a connection is lost. A host name is resolved to IPv4, off the loop. */
bool wire_connect(struct wire_socket *socket, const char *endpoint, struct problem *problem);

/* For ZMQ_SUB. The empty prefix matches every topic. */
bool wire_subscribe(struct wire_socket *socket, struct slice prefix);

/* Copies the frames. False means that the message was not queued. */
bool wire_send(struct wire_socket *socket, const struct slice *frames, size_t count);
