/*
 * A table from a block's name to the set of up to 64 sets that hold it.
 *
 * An entry is one word, which speaks for a quarter of the sets:
 *
 *     | 46 bits of the name | 2: which quarter | 16: those sets |
 *
 * Seven entries make a bucket, which is one cache line. An entry that finds its bucket full goes to
 * the next, and each bucket counts the entries that have passed it by. No entry ever moves, so
 * readers need no lock against changes. The table is cut into shards that grow one at a time: the
 * writer copies a shard while readers go on using it, and takes the lock only to swap the pointer.
 *
 * One thread writes. Others may call catalogue_read and catalogue_home while they hold the lock
 * for reading. A block costs at most 29 bytes while the table grows.
 */
#pragma once

#include "base/budget.h"

#include <pthread.h>
#include <stdint.h>

enum {
    CATALOGUE_SHARDS = 16,
    CATALOGUE_WAYS = 7,
    CATALOGUE_TAG_SHIFT = 18,
};

struct catalogue {
    struct budget *budget;
    pthread_rwlock_t *lock;
    struct shard {
        struct catalogue_bucket {
            _Atomic uint64_t entries[CATALOGUE_WAYS];
            _Atomic uint64_t passed_by;
        } * buckets;
        size_t bucket_count;
    } shards[CATALOGUE_SHARDS];
    size_t entry_counts[CATALOGUE_SHARDS]; /* Apart from what readers keep in their caches. */
};

/* Makes a name of an evenly spread hash, by dropping the bits that the table does not keep. */
static inline uint64_t catalogue_name(uint64_t hash)
{
    return hash >> CATALOGUE_TAG_SHIFT << CATALOGUE_TAG_SHIFT | hash % CATALOGUE_SHARDS;
}

/* Takes a name or an entry. */
static inline size_t shard_home(const struct shard *shard, uint64_t name)
{
    return (size_t)((name >> 32) * shard->bucket_count >> 32);
}

/* Where a search for `name` starts, for the caller to prefetch. */
static inline const struct catalogue_bucket *catalogue_home(const struct catalogue *catalogue,
                                                            uint64_t name)
{
    const struct shard *shard = &catalogue->shards[name % CATALOGUE_SHARDS];
    return shard->buckets ? &shard->buckets[shard_home(shard, name)] : NULL;
}

/* Those of the `wanted` sets that are listed under `name`, one bit each. */
uint64_t catalogue_read(const struct catalogue *catalogue, uint64_t name, uint64_t wanted);

enum listing {
    LISTING_ADDED,
    LISTING_PRESENT,
    LISTING_NO_ROOM,
};

enum listing catalogue_add(struct catalogue *catalogue, uint64_t name, size_t set);

/* The set is listed under that name. */
void catalogue_remove(struct catalogue *catalogue, uint64_t name, size_t set);

/* Gives memory back from shards that are mostly vacant, and all of it from empty ones. */
void catalogue_trim(struct catalogue *catalogue);
