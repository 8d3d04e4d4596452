/*
 * The inside of holdings.h.
 *
 * Shelves with the same scheme stand in aisles of 64. One catalogue says, for an aisle and a key,
 * which of those shelves hold the block, so a single look-up advances a match for all of them:
 *
 *     shelf (writer only)                  catalogue (any thread)
 *     handle -> state, usable, key         (aisle, key) -> one bit for each shelf
 *
 * A block costs a 24-byte row on its shelf and at most a 16-byte row in the catalogue. Tables are
 * 65% full just after they grow, which makes 62 bytes at worst. The catalogue is cut into shards,
 * so that growing it needs little spare memory and little time.
 */
#pragma once

#include "cache/holdings.h"
#include "cache/shelf_table.h"

enum {
    AISLE_SHELVES = 64,
    AISLES_MAX = 256,
    SHARD_COUNT = 16,
};

/* Changed only under the room's lock. */
struct aisle {
    struct chain_scheme scheme;
    uint64_t taken; /* One bit for each place. An aisle with none has no scheme. */
    struct place {
        struct holder holder;

        /* A match that began in an earlier epoch may have seen blocks from before a clearing. */
        uint64_t first_epoch;
    } places[AISLE_SHELVES];
};

struct holdings {
    struct room room;
    struct shelf_table shards[SHARD_COUNT];
    _Atomic size_t stocked_shelves;

    /* Under the room's lock. */
    uint64_t epoch;
    size_t aisle_count;
    struct aisle aisles[AISLES_MAX];
};

/* The name of a block's row in the catalogue. */
static inline uint64_t catalogue_name(size_t aisle, uint64_t key)
{
    return key + aisle * 0x9e3779b97f4a7c15U;
}

static inline struct shelf_table *catalogue_shard(struct holdings *holdings, uint64_t name)
{
    return &holdings->shards[name % SHARD_COUNT];
}

static inline bool chain_scheme_equal(const struct chain_scheme *left,
                                      const struct chain_scheme *right)
{
    return left->extend == right->extend && left->root == right->root &&
           left->variant == right->variant && left->block_tokens == right->block_tokens &&
           left->short_last_block == right->short_last_block;
}
