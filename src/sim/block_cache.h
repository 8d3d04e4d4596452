/*
 * A simulated engine's KV cache. Each block is in one of four states:
 *
 *     empty -> reserved -> pinned <-> evictable
 *
 * A reserved block has no name, so nobody else can find it. It gets one in the step that computes
 * its contents. Evictable blocks are reserved again once no empty one is left, oldest first.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct block_cache;

/* One request's share. Set the first three fields, and leave the last zero. */
struct block_claim {
    const uint64_t *hashes; /* Each names a block and all before it. Borrowed until release. */
    uint32_t hash_count;
    uint32_t blocks; /* In all: at least `hash_count`. */
    uint32_t pinned; /* The leading blocks that have their names. The rest are reserved. */
};

/* NULL means out of memory. Nothing else here allocates. */
struct block_cache *block_cache_create(uint32_t capacity);
void block_cache_destroy(struct block_cache *cache); /* Accepts NULL. */

/* How many leading blocks are held. Looking does not count as use. */
uint32_t block_cache_match(const struct block_cache *cache, const uint64_t *hashes, uint32_t count);

/* Pins the prefix that is held and reserves the rest or, if that does not fit, changes nothing. */
bool block_cache_claim(struct block_cache *cache, struct block_claim *claim);

/* Says that the claim's first `count` blocks are computed by the end of this step. */
void block_cache_publish(struct block_cache *cache, struct block_claim *claim, uint32_t count);

void block_cache_release(struct block_cache *cache, struct block_claim *claim);

/* Caches the blocks as the most recently used, if they fit. Returns how many were held before. */
uint32_t block_cache_use(struct block_cache *cache, const uint64_t *hashes, uint32_t count);

/* Blocks that are pinned or reserved. */
uint32_t block_cache_in_use(const struct block_cache *cache);
