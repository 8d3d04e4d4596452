/*
 * Which blocks each cache really holds, as its feed reports, within one memory budget.
 *
 * One thread writes, through block sets. Any thread may match.
 */
#pragma once

#include "base/buffer.h"
#include "cache/holder.h"
#include "key/token_prompt.h"

struct holdings;

/* Uses no memory to speak of until blocks are stored. NULL means out of memory. */
struct holdings *holdings_create(size_t bytes_max);
void holdings_destroy(struct holdings *holdings); /* Accepts NULL. All sets are closed. */
size_t holdings_bytes(const struct holdings *holdings);

/* Whether any set holds anything, and so whether a prompt's tokens are worth fetching. */
bool holdings_are_empty(const struct holdings *holdings);

struct exact_match {
    struct holder holder; /* Identity zero for a set that is bound to no target. */
    uint32_t tokens;
    const char *feed;
};

/*
 * Appends to `matches` a struct exact_match for each set that holds the prompt's first block:
 * its unbroken run from the start. Takes no account of who is alive; a holder may appear twice.
 */
void holdings_match(struct holdings *holdings, const struct token_prompt *prompt,
                    struct buffer *matches);

/* How a feed turns tokens into block keys. Sets with equal schemes share one pass of hashing. */
struct chain_scheme {
    /*
     * Writes the keys of blocks `first` to `first + count` into `keys`. `previous` is the key of
     * the block before them, if there is one. Any thread may call.
     */
    void (*extend)(const struct chain_scheme *scheme, const struct token_prompt *prompt,
                   size_t first, size_t count, uint64_t previous, uint64_t *keys);

    const char *feed; /* Its name, for explanations. */
    uint64_t root;
    uint32_t variant; /* Like `root`, for `extend` to interpret. */
    uint32_t block_tokens;
    bool short_last_block; /* A last block that is not full has a key too. */
};

/* The scheme of key/token_chain.h. */
struct chain_scheme chain_scheme_of_tokens(uint64_t seed, uint32_t block_tokens);

/* A block set is the blocks that one cache holds, keyed under one scheme. */
struct block_set;

/* Copies `scheme`. NULL means that there is no room for another. */
struct block_set *block_set_open(struct holdings *holdings, const struct chain_scheme *scheme);
void block_set_close(struct block_set *set); /* Accepts NULL. */

/* Names the target that matches are credited to. A new set's holder is all zeros: unbound. */
void block_set_bind(struct block_set *set, struct holder holder);

/* Matches stop seeing the old blocks at once. */
void block_set_clear(struct block_set *set);
size_t block_set_blocks(const struct block_set *set);

/*
 * A block goes by `handle`, its feed's name for it, and has 32 bits of `state` that are the feed's
 * to use, for counting copies in tiers or ranks. It exists while its state is not zero, and counts
 * in matches only while it is also `usable`.
 */
struct held_block {
    uint64_t handle;
    uint64_t key;
    uint32_t state;
    bool usable;
};

/* False means that the set has no such block. */
bool block_set_get(const struct block_set *set, uint64_t handle, struct held_block *block);

/*
 * Adds, changes or removes a block. False means that the budget had no room for a new one.
 *
 * A set that has turned away more blocks than it holds is cleared. It no longer describes its
 * cache, and blocks whose removal was missed would otherwise keep their room for ever.
 */
bool block_set_put(struct block_set *set, const struct held_block *block);

/* A hint that up to a few dozen blocks are about to be put. `keys` is NULL if they are unknown. */
void block_set_prefetch(const struct block_set *set, const uint64_t *handles, const uint64_t *keys,
                        size_t count);

/* Lets `revise` change the state and usability of every block. */
void block_set_revise(struct block_set *set,
                      void (*revise)(struct held_block *block, void *context), void *context);
