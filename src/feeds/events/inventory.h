/* What one rank's events say that it holds. It knows nothing of sockets or sequence numbers. */
#pragma once

#include "cache/holdings.h"
#include "feeds/events/event.h"

enum {
    LANES_MAX = 6
};

struct inventory {
    struct holdings *holdings;
    uint64_t seed;
    double lifetime_s;
    struct holder holder;

    /* No event has been missed since the cache was empty. The owner may change this too. */
    bool complete;

    /* A cache group in a tier. Each block has a count of copies for each lane. */
    struct lane {
        uint64_t tier;
        uint64_t group;
        uint32_t block_tokens; /* Zero until one of its stores has carried tokens. */
        bool evicts;           /* It reports removals, so its blocks need not expire. */
    } lanes[LANES_MAX];
    size_t lane_count;

    /* One set for each block size that some lane has. */
    struct sized_set {
        struct block_set *set;
        uint32_t block_tokens;
    } sized_sets[LANES_MAX];
    size_t sized_set_count;

    bool has_skipped_stores; /* The engine has stored blocks that could not be indexed. */
    bool has_named_adapter;  /* Some engines store an adapter's blocks without naming it. */

    bool has_doubts;
    double aged_s;
};

/* The inventory is zeros but for its first three fields at the start, and is cleared at the end. */
void inventory_clear(struct inventory *inventory);

void inventory_bind(struct inventory *inventory, struct holder holder);

/* Returns whether the engine emptied its cache in the course of the batch. */
bool inventory_apply(struct inventory *inventory, const struct kv_batch *batch);

/* Drops blocks that have outlived their trust. Cheap to call often. */
void inventory_age(struct inventory *inventory, double now_s);

size_t inventory_blocks(const struct inventory *inventory);

/* Whether only blocks that cannot be indexed have come, as from sliding-window layers. */
bool inventory_is_blind(const struct inventory *inventory);

/* The size of the GPU's blocks, or zero if it is not known yet. */
uint32_t inventory_block_tokens(const struct inventory *inventory);
