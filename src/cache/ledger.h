/*
 * What one holder is taken to have forgotten. Private to this folder.
 *
 * A holder counts its tokens by the era in which they were last used:
 *
 *     forgotten |  era 0  | era 1 |   ...   | newest era |
 *               ^ horizon
 *
 * Using a block again moves its tokens to the newest era. When the total passes the size of the
 * holder's cache, the oldest era goes. That is LRU, without a list to maintain for each block.
 */
#pragma once

#include <stdint.h>

enum {
    ERAS_MAX = 64
};

/* Starts as all zeros. */
struct ledger {
    uint64_t tokens;
    uint32_t era_count;
    struct era {
        uint64_t first_stamp;
        uint64_t tokens;
    } eras[ERAS_MAX];
};

/* Tokens that were last used at `stamp` are about to be used again. */
void ledger_withdraw(struct ledger *ledger, uint64_t stamp, uint64_t tokens);

/* Returns the horizon: the oldest stamp that is still held. */
uint64_t ledger_deposit(struct ledger *ledger, uint64_t stamp, uint64_t tokens,
                        uint64_t cache_tokens);
