/*
 * The inside of holdings.h.
 *
 * Shelves with the same scheme stand in aisles of 64. One catalogue says, for an aisle and a key,
 * which of those shelves hold the block, so a single look-up advances a match for all of them:
 *
 *     shelf (writer only)                  catalogue (any thread)
 *     handle -> state, usable, key         (aisle, key) -> one bit for each shelf
 *
 * A block costs at most 35 bytes on its shelf and 29 in the catalogue, just after both have grown.
 */
#pragma once

#include "base/hash.h"
#include "cache/holdings.h"
#include "cache/holdings_catalogue.h"

enum {
    AISLE_SHELVES = 64,
    AISLES_MAX = 256,
};

/* Changed only under the lock. */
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
    uint64_t seed;
    struct catalogue catalogue;
    struct budget budget;
    _Atomic size_t stocked_shelves;

    /* For what follows, and the catalogue's pointers. The writer holds it only briefly. */
    pthread_rwlock_t lock;
    uint64_t epoch;
    size_t aisle_count;
    struct aisle aisles[AISLES_MAX];
};

/* What the catalogue calls a block. */
static inline uint64_t holdings_name(const struct holdings *holdings, size_t aisle, uint64_t key)
{
    return catalogue_name(hash_chain(holdings->seed + aisle, key));
}

static inline bool chain_scheme_equal(const struct chain_scheme *left,
                                      const struct chain_scheme *right)
{
    return left->extend == right->extend && left->root == right->root &&
           left->variant == right->variant && left->block_tokens == right->block_tokens &&
           left->short_last_block == right->short_last_block;
}
