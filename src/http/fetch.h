/* A call of the router's own, whose reply is wanted whole. */
#pragma once

#include "http/call.h"

struct http_fetch_plan {
    const struct url *url; /* Borrowed until the fetch ends. */
    const char *path;
    const char *bearer;       /* May be NULL. */
    struct slice body;        /* Copied. May be absent. */
    const char *method;       /* If NULL: POST with a body, and GET without. */
    const char *content_type; /* If NULL: JSON. */
    struct slice headers;     /* Further lines, each with its ending. */
    size_t reply_bytes_max;
    bool discards_reply; /* What goes beyond `reply_bytes_max` is dropped, and is no failure. */
    double timeout_s;
};

/* Borrowed for the moment. */
struct http_fetched {
    int status; /* 0 on failure. */
    bool is_json;
    struct slice body;
    enum call_failure failure;
    const char *cause;
    double retry_after_s; /* How long the server asks to be left alone, or zero. */
};

/* For the log: why there is no reply, or its status, or else `body_fault` if that is 200. */
struct problem http_fetched_fault(const struct http_fetched *result, const char *body_fault);

/* Ends the fetch, and is never called from inside http_fetch_start. */
typedef void http_fetch_done(void *owner, const struct http_fetched *result);

struct http_fetch;

/* NULL means out of memory. */
struct http_fetch *http_fetch_start(struct http_pool *pool, const struct http_fetch_plan *plan,
                                    http_fetch_done *done, void *owner);
void http_fetch_cancel(struct http_fetch *fetch); /* Accepts NULL. */
