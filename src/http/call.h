/* One request to a server, and its reply as it arrives. A call belongs to its pool's loop. */
#pragma once

#include "http/headers.h"
#include "http/pool.h"
#include "http/reader.h"
#include "net/failure.h"

enum {
    HTTP_BODY_PARTS_MAX = STREAM_PARTS_MAX - 1
};

struct http_timeouts {
    double connect_s;
    double first_byte_s; /* Of the body. For these two, zero means no limit. */
    double idle_s;
    double total_s;
};

struct http_call_plan {
    const struct url *url; /* Borrowed until the call ends. */
    struct buffer head;    /* Whole, with its blank line. The call frees it. */

    /* The array and its bytes are borrowed until the first event. */
    const struct slice *body;
    size_t body_parts;

    struct http_timeouts timeouts;

    /* If set, the first-byte and idle limits go by http_call_progress, and not by the body's bytes.
     */
    bool owner_judges_progress;

    /* If set, a reply of status 101 is received. The owner must then take the stream, or cancel. */
    bool opens_websocket;
};

/* Neither is called from inside an http_call function. */
struct http_call_events {
    /*
     * What one read brought, borrowed for the moment: `head` the first time and then NULL, and
     * some or none of the body. If `last`, the call has ended.
     */
    void (*received)(void *owner, const struct http_head *head, struct slice body, bool last);

    /* The call has ended. */
    void (*failed)(void *owner, enum call_failure failure, const char *cause);
};

struct http_call;

/* Appends the request line and Host header with which a head starts. */
void http_begin_request(struct buffer *head, struct slice method, const struct url *url,
                        struct slice target);

/* NULL means out of memory. */
struct http_call *http_call_start(struct http_pool *pool, const struct http_call_plan *plan,
                                  const struct http_call_events *events, void *owner);

void http_call_progress(struct http_call *call);

/* Brings the total time limit forward, to no more than this long from now. */
void http_call_hurry(struct http_call *call, double limit_s);

/* While paused nothing is read, so the server is slowed by TCP. */
void http_call_pause(struct http_call *call, bool paused);

/* From now on the call's events go to another owner. */
void http_call_hand_over(struct http_call *call, const struct http_call_events *events,
                         void *owner);

/* Ends the call, and leaves its connection open for the caller. */
struct stream *http_call_take_stream(struct http_call *call);

/* Closes the connection, which is how an engine learns to stop. Accepts NULL. */
void http_call_cancel(struct http_call *call);
