/*
 * The inside of holdings.h.
 *
 * Sets with the same scheme are kept in groups of 64. One catalogue says, for a group and a key,
 * which of those sets hold the block, so a single look-up advances a match for all of them:
 *
 *     block set (writer only)              catalogue (any thread)
 *     handle -> state, usable, key         (group, key) -> one bit for each set
 *
 * A block costs at most 35 bytes in its set and 29 in the catalogue, just after both have grown.
 */
#pragma once

#include "base/hash.h"
#include "cache/holdings.h"
#include "cache/holdings_catalogue.h"

enum {
    GROUP_SETS = 64,
    SET_GROUPS_MAX = 256,
};

/* Changed only under the lock. */
struct set_group {
    struct chain_scheme scheme;
    uint64_t taken; /* One bit for each place. A group with none has no scheme. */
    struct place {
        struct holder holder;

        /* A match that began in an earlier epoch may have seen blocks from before a clearing. */
        uint64_t first_epoch;
    } places[GROUP_SETS];
};

struct holdings {
    uint64_t seed;
    struct catalogue catalogue;
    struct budget budget;
    _Atomic size_t nonempty_sets;

    /* For what follows, and the catalogue's pointers. The writer holds it only briefly. */
    pthread_rwlock_t lock;
    uint64_t epoch;
    size_t group_count;
    struct set_group groups[SET_GROUPS_MAX];
};

/* What the catalogue calls a block. */
static inline uint64_t holdings_name(const struct holdings *holdings, size_t group, uint64_t key)
{
    return catalogue_name(hash_chain(holdings->seed + group, key));
}

static inline bool chain_scheme_equal(const struct chain_scheme *left,
                                      const struct chain_scheme *right)
{
    return left->extend == right->extend && left->root == right->root &&
           left->variant == right->variant && left->block_tokens == right->block_tokens &&
           left->short_last_block == right->short_last_block;
}
