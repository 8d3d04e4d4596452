/*
 * With --shared-state, each of a worker's sockets may reach another replica. Each replica passes
 * on what it is told, so that all apply the same messages, though not quite in the same order.
 * Without it, these do nothing.
 */
#pragma once

#include "control/control.h"
#include "feeds/lmcache/message.h"

/* Sync batches that have overtaken the start of their sync, which went to another replica. */
struct lmcache_early_batches {
    struct buffer relayed; /* Each after its length. */
    double latest_s;
};

void lmcache_mirror_pass_on(const struct control *control, const struct lmcache_message *message);

/* False means that it is not kept. */
bool lmcache_mirror_keep(const struct control *control, struct lmcache_early_batches *early,
                         const struct lmcache_message *batch);

/* Hands over all that are kept. `take` may keep them again. */
void lmcache_mirror_release(struct lmcache_early_batches *early,
                            void (*take)(void *owner, const struct lmcache_message *batch),
                            void *owner);

/* Drops those whose sync is not coming. */
void lmcache_mirror_expire(struct lmcache_early_batches *early);
