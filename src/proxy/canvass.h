/* Puts questions of the router's own to engines, a few at a time. Belongs to its pool's loop. */
#pragma once

#include "fleet/engine.h"
#include "http/fetch.h"

struct canvass_plan {
    struct slice headers; /* Lines for every question. Copied. */
    struct slice body;    /* For every POST. Copied. */
    bool discards_replies;
    double timeout_s; /* For all the questions together. */

    /* Called once for each question, and may ask further ones. False ends the canvass early. */
    bool (*heard)(void *owner, struct engine *engine, const char *path,
                  const struct http_fetched *answer);

    /* The last call, in which the owner may destroy the canvass. */
    void (*finished)(void *owner);
    void *owner;
};

struct canvass;

/* It begins on a later turn of the loop. NULL means out of memory. */
struct canvass *canvass_create(struct http_pool *pool, const struct canvass_plan *plan);
void canvass_destroy(struct canvass *canvass); /* Accepts NULL. */

/* Borrows `method` and `path` until the end. False means out of memory. */
bool canvass_ask(struct canvass *canvass, struct engine *engine, const char *method,
                 const char *path);
