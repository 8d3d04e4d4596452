/*
 * A full sync, in which a worker sends again all that it holds in CPU memory. The worker caches
 * nothing from its start until we say that every batch has arrived, so we ask for one sparingly.
 */
#pragma once

#include "base/buffer.h"

/* All zeros is a worker that needs none. */
struct lmcache_sync {
    const char *reason; /* Why what we know of the worker is incomplete, or NULL. */
    size_t gaps;        /* In its sequence, which the next sync will repair. */
    double quiet_until_s;
    bool is_wanted_elsewhere; /* Another replica has asked for a sync. */

    char *id;          /* Of the sync under way, or NULL. */
    uint8_t *received; /* A bit for each batch. */
    uint32_t batch_count;
    uint32_t missing_count;
};

void lmcache_sync_free(struct lmcache_sync *sync);

/* A sync that is under way is abandoned, since it would not make up for this. */
void lmcache_sync_need(struct lmcache_sync *sync, const char *reason);

/* The reason to ask for one now, or NULL. Gives one at most once in `pause_s`. */
const char *lmcache_sync_ask(struct lmcache_sync *sync, double pause_s);

/* Unless it has just been asked for, in which case that one will serve. */
void lmcache_sync_want_elsewhere(struct lmcache_sync *sync);

/* False means out of memory. */
bool lmcache_sync_start(struct lmcache_sync *sync, struct slice id, uint32_t batch_count);
bool lmcache_sync_is(const struct lmcache_sync *sync, struct slice id);

/* Notes a batch. False means that it is not one that the sync under way still lacks. */
bool lmcache_sync_take(struct lmcache_sync *sync, struct slice id, uint64_t batch);

/* Appends the number of each missing batch, as a uint32_t. */
void lmcache_sync_list_missing(const struct lmcache_sync *sync, struct buffer *numbers);
