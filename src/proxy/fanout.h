/* Puts questions of the router's own to engines, a few at a time. Belongs to its pool's loop. */
#pragma once

#include "fleet/engine.h"
#include "http/fetch.h"

struct fanout_plan {
    struct slice headers; /* Lines for every question. Copied. */
    struct slice body;    /* For every POST. Copied. */
    bool discards_replies;
    double delay_s;   /* Before the first question. */
    double timeout_s; /* For all the questions together. */

    /* Called once for each question, and may ask further ones. False ends the fan-out early. */
    bool (*heard)(void *owner, struct engine *engine, const char *path,
                  const struct http_fetched *answer);

    /* The last call, in which the owner may destroy the fan-out. */
    void (*finished)(void *owner);
    void *owner;
};

struct fanout;

/* It begins on a later turn of the loop. NULL means out of memory. */
struct fanout *fanout_create(struct http_pool *pool, const struct fanout_plan *plan);
void fanout_destroy(struct fanout *fanout); /* Accepts NULL. */

/* Borrows `method` and `path` until the end. False means out of memory. */
bool fanout_ask(struct fanout *fanout, struct engine *engine, const char *method, const char *path);
