#include "sim/block_cache.h"

#include "base/hash.h"
#include "base/invariant.h"
#include "base/list.h"

#include <stdlib.h>

/* Only named blocks need a record. The empty and the reserved are just counted. */
struct block {
    struct list link; /* In `evictable` or `spare`, unless pinned. */
    struct block *next_in_bucket;
    uint64_t hash;
    uint32_t pins;
};

struct block_cache {
    uint32_t capacity;
    uint32_t in_use;
    uint32_t empty;
    struct list evictable; /* The next to go is first. */
    struct list spare;
    struct block **buckets; /* `capacity` of them. */
    struct block records[];
};

struct block_cache *block_cache_create(uint32_t capacity)
{
    INVARIANT(capacity > 0);
    struct block_cache *cache = calloc(1, sizeof *cache + capacity * sizeof(struct block));
    if (cache)
        cache->buckets = calloc(capacity, sizeof(struct block *));
    if (!cache || !cache->buckets) {
        free(cache);
        return NULL;
    }

    cache->capacity = capacity;
    cache->empty = capacity;
    list_init(&cache->evictable);
    list_init(&cache->spare);
    for (uint32_t i = 0; i < capacity; i++)
        list_append(&cache->spare, &cache->records[i].link);
    return cache;
}

void block_cache_destroy(struct block_cache *cache)
{
    if (cache)
        free(cache->buckets);
    free(cache);
}

/* What points at the block of that name, or at NULL where it would be added. */
static struct block **find(const struct block_cache *cache, uint64_t hash)
{
    /* Scrambled, because a trace may number its blocks 0, 1, 2. */
    struct block **slot = &cache->buckets[hash_scramble(hash) % cache->capacity];
    while (*slot && (*slot)->hash != hash)
        slot = &(*slot)->next_in_bucket;
    return slot;
}

static struct block *take_first(struct list *list)
{
    INVARIANT(!list_is_empty(list));
    struct block *block = CONTAINER_OF(list->next, struct block, link);
    list_remove(&block->link);
    return block;
}

static void pin(struct block_cache *cache, struct block *block)
{
    if (block->pins++ == 0) {
        list_remove(&block->link);
        cache->in_use++;
    }
}

static void reserve(struct block_cache *cache, uint32_t count)
{
    for (; cache->empty < count; cache->empty++) {
        struct block *victim = take_first(&cache->evictable);
        *find(cache, victim->hash) = victim->next_in_bucket;
        list_append(&cache->spare, &victim->link);
    }
    cache->empty -= count;
    cache->in_use += count;
}

static void unreserve(struct block_cache *cache, uint32_t count)
{
    cache->empty += count;
    cache->in_use -= count;
}

uint32_t block_cache_match(const struct block_cache *cache, const uint64_t *hashes, uint32_t count)
{
    uint32_t held = 0;
    while (held < count && *find(cache, hashes[held]))
        held++;
    return held;
}

bool block_cache_claim(struct block_cache *cache, struct block_claim *claim)
{
    uint32_t held = block_cache_match(cache, claim->hashes, claim->hash_count);

    /* A block that another request has pinned takes no more room. */
    uint32_t needed = claim->blocks;
    for (uint32_t i = 0; i < held; i++)
        needed -= (*find(cache, claim->hashes[i]))->pins > 0;
    if (needed > cache->capacity - cache->in_use)
        return false;

    for (; claim->pinned < held; claim->pinned++)
        pin(cache, *find(cache, claim->hashes[claim->pinned]));
    reserve(cache, claim->blocks - held);
    return true;
}

void block_cache_publish(struct block_cache *cache, struct block_claim *claim, uint32_t count)
{
    for (; claim->pinned < count; claim->pinned++) {
        uint64_t hash = claim->hashes[claim->pinned];
        struct block **slot = find(cache, hash);
        if (*slot) {
            /* Another request computed it meanwhile, and one copy is enough. */
            unreserve(cache, 1);
            pin(cache, *slot);
        } else {
            struct block *block = take_first(&cache->spare);
            *block = (struct block){.link = block->link, .hash = hash, .pins = 1};
            *slot = block;
        }
    }
}

void block_cache_release(struct block_cache *cache, struct block_claim *claim)
{
    unreserve(cache, claim->blocks - claim->pinned);

    /* The tail is queued first: without its head it would be of no use. */
    while (claim->pinned > 0) {
        struct block *block = *find(cache, claim->hashes[--claim->pinned]);
        INVARIANT(block != NULL);
        if (--block->pins == 0) {
            list_append(&cache->evictable, &block->link);
            cache->in_use--;
        }
    }
}

uint32_t block_cache_use(struct block_cache *cache, const uint64_t *hashes, uint32_t count)
{
    struct block_claim claim = {hashes, count, count};
    if (!block_cache_claim(cache, &claim))
        return 0;
    uint32_t held = claim.pinned;
    block_cache_publish(cache, &claim, count);
    block_cache_release(cache, &claim);
    return held;
}

uint32_t block_cache_in_use(const struct block_cache *cache)
{
    return cache->in_use;
}
