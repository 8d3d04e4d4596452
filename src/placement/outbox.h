/*
 * What requests have done that the other replicas have yet to be told. Any thread may add to it,
 * at the cost of a copy under a short lock, and one loop takes it away.
 */
#pragma once

#include "base/loop.h"
#include "key/routing_key.h"
#include "placement/lease.h"

/* A placement, which is followed in memory by its `count` blocks, or the end of one. */
struct posted_placement {
    uint32_t slot;
    uint32_t count;
    uint64_t identity;
    uint64_t scope;
    double tokens_per_byte;
    double placed_s;
    uint64_t ended_prompt; /* Zero unless it is an end, which then came at `placed_s`. */
};

/* Sets of the targets, by slot, and of the branches whose leases have changed. */
struct changes {
    uint64_t targets[TARGETS_MAX / 64];
    uint64_t branches[BRANCH_SLOTS / 64];
};

static inline void changes_add(uint64_t *set, size_t slot)
{
    set[slot / 64] |= UINT64_C(1) << slot % 64;
}

/* The first member from `slot` on, or `slots` if there is none. */
size_t changes_next(const uint64_t *set, size_t slots, size_t slot);

#define CHANGES_EACH(slot, set)                                                             \
    for (size_t slot = changes_next(set, COUNT_OF(set) * 64, 0); slot < COUNT_OF(set) * 64; \
         slot = changes_next(set, COUNT_OF(set) * 64, slot + 1))

struct outbox {
    pthread_mutex_t lock;
    struct loop *loop;
    struct task wakeup;
    bool has_woken; /* Since it was last taken, so more news needs no second call. */
    struct buffer placements;
    size_t placement_count;

    /* These may be read without the lock. */
    _Atomic uint64_t placed_count; /* Ever. */
    _Atomic double placed_s;       /* The latest. */
    struct changes changes;
};

/* `wake` runs on the loop when there is something to take. */
void outbox_init(struct outbox *outbox, struct loop *loop, void (*wake)(struct task *wakeup));

/* On the loop, once no other thread can add. */
void outbox_free(struct outbox *outbox);

/* A lease has been granted. `key` is NULL if the history did not record it. */
void outbox_add_placement(struct outbox *outbox, const struct lease *lease,
                          const struct routing_key *key, double tokens_per_byte);

/* The lease is being returned. */
void outbox_add_end(struct outbox *outbox, const struct lease *lease);

/* The lease has changed its target's load. */
void outbox_add_change(struct outbox *outbox, const struct lease *lease);

/* Replaces the contents of `placements`, and adds to `changes`. */
void outbox_take(struct outbox *outbox, struct buffer *placements, struct changes *changes);
