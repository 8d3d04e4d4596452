#include "cache/holdings_catalogue.h"

#include "base/invariant.h"
#include "base/macros.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    QUARTER_SETS = 16,
    SETS_MASK = 0xffff,

    /* Entries for every four buckets. Even a full shard overflows only a tenth of its buckets. */
    SPARSE_LOAD = 4,
    RESIZED_LOAD = 9,
    FULL_LOAD = 18,
};

/* Larger shards bypass the heap, where the ones that they outgrew would stay resident. */
#define HEAP_BYTES_MAX (64 * KIB)

static size_t next_bucket(const struct shard *shard, size_t position)
{
    return position + 1 == shard->bucket_count ? 0 : position + 1;
}

static void store(_Atomic uint64_t *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
}

/* One bit for each way whose entry agrees with `wanted` above `shift`. It takes no branch. */
static unsigned ways_with(const struct catalogue_bucket *bucket, uint64_t wanted, unsigned shift)
{
    unsigned ways = 0;
#pragma GCC unroll 7
    for (unsigned way = 0; way < CATALOGUE_WAYS; way++)
        ways |= (unsigned)((bucket->entries[way] ^ wanted) >> shift == 0) << way;
    return ways;
}

uint64_t catalogue_read(const struct catalogue *catalogue, uint64_t name, uint64_t wanted)
{
    const struct shard *shard = &catalogue->shards[name % CATALOGUE_SHARDS];
    uint64_t tag = name >> CATALOGUE_TAG_SHIFT << CATALOGUE_TAG_SHIFT;
    uint64_t sets = 0;
    size_t position = shard_home(shard, name);
    for (size_t i = 0; i < shard->bucket_count; i++, position = next_bucket(shard, position)) {
        const struct catalogue_bucket *bucket = &shard->buckets[position];
        uint64_t named[CATALOGUE_WAYS];
        size_t count = 0;
#pragma GCC unroll 7
        for (unsigned way = 0; way < CATALOGUE_WAYS; way++) {
            uint64_t rest = bucket->entries[way] - tag;
            named[count] = rest;
            count += rest < 1 << CATALOGUE_TAG_SHIFT;
        }
        for (size_t j = 0; j < count; j++)
            sets |= (named[j] & SETS_MASK) << (named[j] >> QUARTER_SETS) * QUARTER_SETS;
        if ((wanted & ~sets) == 0 || bucket->passed_by == 0)
            break;
    }
    return sets & wanted;
}

static uint64_t entry_for(uint64_t name, size_t set)
{
    return name >> CATALOGUE_TAG_SHIFT << CATALOGUE_TAG_SHIFT | set / QUARTER_SETS << QUARTER_SETS |
           UINT64_C(1) << set % QUARTER_SETS;
}

/* The word with the same name and quarter as `entry`, or NULL. */
static _Atomic uint64_t *find(const struct shard *shard, uint64_t entry, size_t *position)
{
    *position = shard_home(shard, entry);
    for (size_t i = 0; i < shard->bucket_count; i++, *position = next_bucket(shard, *position)) {
        struct catalogue_bucket *bucket = &shard->buckets[*position];
        for (unsigned ways = ways_with(bucket, entry, QUARTER_SETS); ways; ways &= ways - 1) {
            if (bucket->entries[__builtin_ctz(ways)])
                return &bucket->entries[__builtin_ctz(ways)];
        }
        if (bucket->passed_by == 0)
            break;
    }
    return NULL;
}

static void insert(const struct shard *shard, uint64_t entry)
{
    for (size_t position = shard_home(shard, entry);; position = next_bucket(shard, position)) {
        struct catalogue_bucket *bucket = &shard->buckets[position];
        unsigned vacant = ways_with(bucket, 0, 0);
        if (vacant) {
            store(&bucket->entries[__builtin_ctz(vacant)], entry);
            return;
        }
        store(&bucket->passed_by, bucket->passed_by + 1);
    }
}

static struct catalogue_bucket *allocate(struct budget *budget, size_t bytes)
{
    if (!budget_take(budget, bytes))
        return NULL;

    void *buckets;
    if (bytes <= HEAP_BYTES_MAX) {
        buckets = aligned_alloc(sizeof(struct catalogue_bucket), bytes);
    } else {
        buckets = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (buckets == MAP_FAILED)
            buckets = NULL;
        else
            madvise(buckets, bytes, MADV_HUGEPAGE);
    }
    if (!buckets) {
        budget_return(budget, bytes);
        return NULL;
    }

    /* Also for a mapping, whose pages would fault twice if they were read before being written. */
    return memset(buckets, 0, bytes);
}

static void replace(struct catalogue *catalogue, struct shard *shard, struct shard replacement)
{
    struct shard old = *shard;
    pthread_rwlock_wrlock(catalogue->lock);
    *shard = replacement;
    pthread_rwlock_unlock(catalogue->lock);

    size_t bytes = old.bucket_count * sizeof *old.buckets;
    if (bytes <= HEAP_BYTES_MAX)
        free(old.buckets);
    else
        munmap(old.buckets, bytes);
    budget_return(catalogue->budget, bytes);
}

static bool resize(struct catalogue *catalogue, size_t index)
{
    struct shard *shard = &catalogue->shards[index];
    struct shard resized = {.bucket_count = catalogue->entry_counts[index] * 4 / RESIZED_LOAD + 1};
    if (resized.bucket_count <= UINT32_MAX)
        resized.buckets =
            allocate(catalogue->budget, resized.bucket_count * sizeof *shard->buckets);
    if (!resized.buckets)
        return false;

    /* Both are in order of name, so this runs through each from end to end. */
    for (size_t i = 0; i < shard->bucket_count; i++) {
        const struct catalogue_bucket *bucket = &shard->buckets[i];
        unsigned ways = ways_with(bucket, 0, 0) ^ ((1U << CATALOGUE_WAYS) - 1);
        for (; ways; ways &= ways - 1)
            insert(&resized, bucket->entries[__builtin_ctz(ways)]);
    }
    replace(catalogue, shard, resized);
    return true;
}

enum listing catalogue_add(struct catalogue *catalogue, uint64_t name, size_t set)
{
    size_t index = name % CATALOGUE_SHARDS;
    const struct shard *shard = &catalogue->shards[index];
    uint64_t entry = entry_for(name, set);

    size_t position;
    _Atomic uint64_t *word = find(shard, entry, &position);
    if (word && (*word & entry & SETS_MASK))
        return LISTING_PRESENT;
    if (word) {
        store(word, *word | entry);
        return LISTING_ADDED;
    }

    if (catalogue->entry_counts[index] * 4 >= shard->bucket_count * FULL_LOAD &&
        !resize(catalogue, index))
        return LISTING_NO_ROOM;
    insert(shard, entry);
    catalogue->entry_counts[index]++;
    return LISTING_ADDED;
}

static void trim_shard(struct catalogue *catalogue, size_t index)
{
    struct shard *shard = &catalogue->shards[index];
    if (catalogue->entry_counts[index] == 0 && shard->bucket_count > 0)
        replace(catalogue, shard, (struct shard){0});
    else if (catalogue->entry_counts[index] * 4 < shard->bucket_count * SPARSE_LOAD)
        resize(catalogue, index);
}

void catalogue_remove(struct catalogue *catalogue, uint64_t name, size_t set)
{
    size_t index = name % CATALOGUE_SHARDS;
    const struct shard *shard = &catalogue->shards[index];
    uint64_t entry = entry_for(name, set);

    size_t position;
    _Atomic uint64_t *word = find(shard, entry, &position);
    INVARIANT(word);
    if (*word != entry) {
        store(word, *word & ~(entry & SETS_MASK));
        return;
    }

    store(word, 0);
    for (size_t at = shard_home(shard, entry); at != position; at = next_bucket(shard, at))
        store(&shard->buckets[at].passed_by, shard->buckets[at].passed_by - 1);
    catalogue->entry_counts[index]--;
    trim_shard(catalogue, index);
}

void catalogue_trim(struct catalogue *catalogue)
{
    for (size_t i = 0; i < CATALOGUE_SHARDS; i++)
        trim_shard(catalogue, i);
}
