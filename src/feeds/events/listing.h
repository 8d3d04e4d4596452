/*
 * Where an engine says that it publishes its events, which vLLM tells at /kv_event_sources.
 *
 * An engine must not be able to point the router at another machine, so only TCP ports on the
 * engine's own address are taken from the answer.
 */
#pragma once

#include "config/options.h"
#include "fleet/engine.h"
#include "http/fetch.h"

struct kv_listing {
    /* The owner sets these, and leaves the rest zero. All are borrowed. */
    const struct engine *engine;
    void (*answered)(void *owner); /* Called when a question ends, with or without an answer. */
    void *owner;

    struct http_fetch *fetch; /* Set while a question is under way. */
    bool has_failed;          /* The last question got no answer, so the earlier answer stands. */

    /* Lists as in struct kv_source, but with an empty item for a rank that has no endpoint. */
    struct buffer endpoints; /* Empty if there is nothing to follow. */
    struct buffer replay_endpoints;

    bool publishes;          /* The engine lists a publisher, even if it cannot be followed. */
    struct problem obstacle; /* Why there is nothing to follow. */
};

/* False means out of memory. */
bool kv_listing_ask(struct kv_listing *listing, struct http_pool *pool,
                    const struct options *options);

/*
 * Whether two engines list the same endpoint, as containers on one host do when each binds the same
 * port. At most one of them can be the publisher that answers there, and nothing tells which.
 */
bool kv_listings_clash(const struct kv_listing *one, const struct kv_listing *other);

void kv_listing_free(struct kv_listing *listing);
