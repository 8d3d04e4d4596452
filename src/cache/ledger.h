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
 *
 * Eras are in the order in which their requests began, but an engine's blocks age from the end of
 * their request. So each era also notes that end, and exact depths go by it.
 */
#pragma once

#include "cache/cache_size.h"

enum {
    ERAS_MAX = 128
};

/* Starts as all zeros. */
struct ledger {
    /* Every placement asks for this sum of every holder, and only one holder changes each time. */
    struct recent_sum {
        uint64_t tokens;
        double from_s; /* The sum holds for times from this one, and before the next. */
        double until_s;
    } recent;

    uint32_t era_count;
    struct era {
        uint64_t first_stamp;
        uint64_t tokens;
        double ended_s;         /* When the latest of its requests ended. */
        uint32_t open_requests; /* Those that have not ended. */
        uint32_t spent_tokens;  /* Those of sessions that have ended for good. */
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
    uint64_t utmost; /* Even if its blocks were last used as early as they can have been. */
};

/* Takes out tokens that were last used at `stamp`. */
void ledger_withdraw(struct ledger *ledger, uint64_t stamp, uint64_t tokens);

/* Opens a request, which stays in use until ledger_end_use. */
void ledger_deposit(struct ledger *ledger, uint64_t stamp, uint64_t tokens, struct cache_size size);
void ledger_end_use(struct ledger *ledger, uint64_t stamp, double ended_s);

/* When the era of that stamp was last in use. That is infinity if it still is. */
double ledger_used_s(const struct ledger *ledger, uint64_t stamp);
struct depths ledger_depths(const struct ledger *ledger, uint64_t stamp);

/* These tokens of that stamp stay in the cache, but will not be asked for again. */
void ledger_spend(struct ledger *ledger, uint64_t stamp, uint32_t tokens);

/* The unspent tokens that are in use, or have been since that time. */
uint64_t ledger_tokens_since(struct ledger *ledger, double since_s);
