/*
 * How long ago, in tokens, one holder last used each of its blocks. Private to this folder.
 *
 * A holder counts its tokens by the era in which they were last used:
 *
 *     | oldest era |  ...  |      slower tiers      |   fastest tier   | newest era |
 *         evicted          ^ horizon                ^ fast horizon
 *
 * Using a block again moves its tokens to the newest era. A block's depth is the number of tokens
 * that were used after it, and a cache holds the blocks whose depth is within its size. That is
 * LRU, without a list to maintain for each block. Evicted eras stay on the ledger, so that a hit on
 * one of them shows how large the cache really is.
 */
#pragma once

#include "cache/cache_size.h"

enum {
    ERAS_MAX = 128
};

/* Starts as all zeros. */
struct ledger {
    uint32_t era_count;
    struct era {
        uint64_t first_stamp;
        uint64_t tokens;
    } eras[ERAS_MAX];
};

/* The newest eras that fit a cache. */
struct extent {
    uint64_t horizon; /* The oldest stamp among them. */
    uint64_t tokens;
};

/* The ledger must not be empty. The newest era counts even if it does not fit. */
struct extent ledger_extent(const struct ledger *ledger, uint64_t cache_tokens);

/* The depths between which an era lies. */
struct depths {
    uint64_t least;
    uint64_t most;
};

/* Takes out tokens that were last used at `stamp`, and returns the depths that their era had. */
struct depths ledger_withdraw(struct ledger *ledger, uint64_t stamp, uint64_t tokens);

void ledger_deposit(struct ledger *ledger, uint64_t stamp, uint64_t tokens, struct cache_size size);
