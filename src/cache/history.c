/*
 * One table holds an 8-byte entry for each (block, holder): a tag, and the stamp of the last
 * request that sent that block there. Eight entries make a bucket, which is one cache line. A full
 * bucket gives up its oldest entry, and that alone enforces the memory budget.
 *
 * Nothing is ever deleted. Each holder has a horizon, and entries stamped before it are forgotten.
 * To place the horizon, a holder counts its tokens by the era in which they were last used:
 *
 *     forgotten |  era 0  | era 1 |   ...   | newest era |
 *               ^ horizon
 *
 * Using a block again moves its tokens to the newest era. When the total passes the size of the
 * holder's cache, the oldest era goes. That is LRU, without a list to maintain for each block.
 *
 * A request stamps all its blocks, so a block is never older than one that follows it. Whoever
 * holds a block therefore holds those before it, and a match can be found by bisection.
 */
#include "cache/history.h"

#include "base/hash.h"
#include "base/macros.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    WAYS = 8,
    ERAS_MAX = 64,
    ERAS_PER_CACHE = 32,
    LOCK_COUNT = 64,
    PREFETCH_BLOCKS = 12,

    /* More stamps than other threads can issue during one call. */
    STAMP_LEAD = 1 << 20,
};

struct bucket {
    _Atomic uint64_t entries[WAYS];
};

struct ledger {
    uint64_t identity;
    uint64_t tokens;
    uint32_t era_count;
    struct era {
        uint32_t first_stamp;
        uint32_t tokens;
    } eras[ERAS_MAX];
};

struct history {
    struct bucket *buckets;
    uint64_t bucket_count;
    _Atomic uint64_t clock;
    _Atomic uint64_t *horizons;
    struct ledger *ledgers;
    pthread_mutex_t ledger_locks[LOCK_COUNT];
};

struct history *history_create(size_t bytes, uint32_t slots)
{
    struct history *history = calloc(1, sizeof *history);
    if (!history)
        return NULL;

    /* Pages cost nothing until they are written. */
    history->bucket_count = MIN(MAX(bytes / sizeof(struct bucket), 1), UINT32_MAX);
    history->buckets = mmap(NULL, history_bytes(history), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    history->horizons = calloc(slots, sizeof *history->horizons);
    history->ledgers = calloc(slots, sizeof *history->ledgers);
    if (history->buckets == MAP_FAILED || !history->horizons || !history->ledgers) {
        history_destroy(history);
        return NULL;
    }

    history->clock = UINT64_C(1) << 33; /* So that widening a stamp cannot go below zero. */
    for (size_t i = 0; i < LOCK_COUNT; i++)
        pthread_mutex_init(&history->ledger_locks[i], NULL);
    return history;
}

void history_destroy(struct history *history)
{
    if (!history)
        return;
    if (history->buckets != MAP_FAILED)
        munmap(history->buckets, history_bytes(history));
    free(history->horizons);
    free(history->ledgers);
    free(history);
}

size_t history_bytes(const struct history *history)
{
    return history->bucket_count * sizeof(struct bucket);
}

uint64_t history_clock(const struct history *history)
{
    return atomic_load_explicit(&history->clock, memory_order_relaxed);
}

/* Stamps are stored as their low 32 bits. */
static uint64_t widen(uint32_t stamp, uint64_t now)
{
    uint64_t latest = now + STAMP_LEAD;
    return latest - (uint32_t)((uint32_t)latest - stamp);
}

struct address {
    struct bucket *bucket;
    uint32_t tag; /* Never zero, which marks an unused entry. */
};

static struct address locate(const struct history *history, const struct routing_key *key,
                             uint32_t block, struct holder holder)
{
    uint64_t hash = hash_chain(holder.identity, key->blocks[block].hash ^ key->scope);
    return (struct address){&history->buckets[(hash >> 32) * history->bucket_count >> 32],
                            (uint32_t)hash | 1};
}

static uint64_t load_entry(const struct bucket *bucket, size_t way)
{
    return atomic_load_explicit(&bucket->entries[way], memory_order_relaxed);
}

static bool holds(const struct history *history, struct address address,
                  const struct history_match *match, uint64_t now)
{
    for (size_t way = 0; way < WAYS; way++) {
        uint64_t entry = load_entry(address.bucket, way);
        if (entry >> 32 != address.tag)
            continue;
        uint64_t horizon =
            atomic_load_explicit(&history->horizons[match->holder.slot], memory_order_relaxed);
        return widen((uint32_t)entry, now) >= MAX(horizon, match->since);
    }
    return false;
}

/* The first block is tried first, since most holders lack even that. */
static uint32_t next_probe(const struct history_match *match)
{
    return match->blocks == 0 ? 0 : (match->blocks + match->ceiling) / 2;
}

void history_match(const struct history *history, const struct routing_key *key,
                   struct history_match *matches, size_t count)
{
    uint64_t now = history_clock(history);
    struct history_match *end = matches + count;
    for (struct history_match *match = matches; match < end; match++) {
        match->blocks = 0;
        match->ceiling = key->count;
    }

    /* All searches advance in step, so that their cache misses overlap. */
    for (bool searching = key->count > 0; searching;) {
        for (struct history_match *match = matches; match < end; match++) {
            if (match->blocks < match->ceiling)
                __builtin_prefetch(locate(history, key, next_probe(match), match->holder).bucket);
        }

        searching = false;
        for (struct history_match *match = matches; match < end; match++) {
            if (match->blocks == match->ceiling)
                continue;
            uint32_t block = next_probe(match);
            if (holds(history, locate(history, key, block, match->holder), match, now))
                match->blocks = block + 1;
            else
                match->ceiling = block;
            searching |= match->blocks < match->ceiling;
        }
    }
}

/* Returns the block's previous stamp, or 0. Racing threads can lose an entry, and nothing worse. */
static uint64_t stamp_block(struct address address, uint64_t now)
{
    size_t victim = 0;
    uint64_t victim_stamp = UINT64_MAX;
    uint64_t previous = 0;
    for (size_t way = 0; way < WAYS && !previous; way++) {
        uint64_t entry = load_entry(address.bucket, way);
        uint64_t stamp = entry ? widen((uint32_t)entry, now) : 0;
        if (entry >> 32 == address.tag)
            previous = stamp;
        if (previous || stamp < victim_stamp) {
            victim = way;
            victim_stamp = stamp;
        }
    }
    atomic_store_explicit(&address.bucket->entries[victim],
                          (uint64_t)address.tag << 32 | (uint32_t)now, memory_order_relaxed);
    return previous;
}

static void remove_era(struct ledger *ledger, uint32_t position)
{
    ledger->era_count--;
    memmove(&ledger->eras[position], &ledger->eras[position + 1],
            (ledger->era_count - position) * sizeof(struct era));
}

/* Reuse drains old eras without ending them, so the two smallest neighbours make way. */
static void merge_smallest_eras(struct ledger *ledger)
{
    uint32_t best = 0;
    uint64_t least = UINT64_MAX;
    for (uint32_t i = 0; i + 1 < ledger->era_count; i++) {
        uint64_t tokens = (uint64_t)ledger->eras[i].tokens + ledger->eras[i + 1].tokens;
        if (tokens < least) {
            least = tokens;
            best = i;
        }
    }
    ledger->eras[best].tokens = (uint32_t)MIN(least, UINT32_MAX);
    remove_era(ledger, best + 1);
}

static void withdraw(struct ledger *ledger, uint64_t stamp, uint32_t tokens, uint64_t now)
{
    for (uint32_t i = ledger->era_count; i-- > 0 && stamp > 0;) {
        struct era *era = &ledger->eras[i];
        if (widen(era->first_stamp, now) <= stamp) {
            tokens = MIN(tokens, era->tokens);
            era->tokens -= tokens;
            ledger->tokens -= tokens;
            return;
        }
    }
}

static void deposit(struct ledger *ledger, uint32_t tokens, uint32_t cache_tokens, uint64_t now)
{
    uint32_t count = ledger->era_count;
    if (count == 0 ||
        (uint64_t)ledger->eras[count - 1].tokens + tokens > cache_tokens / ERAS_PER_CACHE) {
        if (count == ERAS_MAX)
            merge_smallest_eras(ledger);
        ledger->eras[ledger->era_count++] = (struct era){(uint32_t)now, 0};
    }
    ledger->eras[ledger->era_count - 1].tokens += tokens;
    ledger->tokens += tokens;

    while (ledger->tokens > cache_tokens && ledger->era_count > 1) {
        ledger->tokens -= MIN(ledger->eras[0].tokens, ledger->tokens);
        remove_era(ledger, 0);
    }
}

void history_record(struct history *history, const struct routing_key *key, struct holder holder,
                    double tokens_per_byte, uint32_t cache_tokens)
{
    /* A prompt that cannot fit is refused by the engine, and pushes nothing out. */
    if (key->count == 0 || routing_key_tokens(key, key->count, tokens_per_byte) > cache_tokens)
        return;
    for (uint32_t block = 0; block < MIN(key->count, PREFETCH_BLOCKS); block++)
        __builtin_prefetch(locate(history, key, block, holder).bucket, 1);

    pthread_mutex_t *lock = &history->ledger_locks[holder.slot % LOCK_COUNT];
    pthread_mutex_lock(lock);
    struct ledger *ledger = &history->ledgers[holder.slot];
    if (ledger->identity != holder.identity)
        *ledger = (struct ledger){.identity = holder.identity};
    uint64_t now = ++history->clock;

    /* Neighbouring blocks mostly share a stamp, so each run of them is withdrawn as one. */
    uint64_t run_stamp = 0;
    uint32_t run_start_tokens = 0;
    for (uint32_t block = 0; block <= key->count; block++) {
        if (block + PREFETCH_BLOCKS < key->count)
            __builtin_prefetch(locate(history, key, block + PREFETCH_BLOCKS, holder).bucket, 1);
        uint64_t stamp =
            block < key->count ? stamp_block(locate(history, key, block, holder), now) : 0;
        if (stamp != run_stamp) {
            uint32_t tokens = routing_key_tokens(key, block, tokens_per_byte);
            withdraw(ledger, run_stamp, tokens - run_start_tokens, now);
            run_stamp = stamp;
            run_start_tokens = tokens;
        }
    }

    deposit(ledger, routing_key_tokens(key, key->count, tokens_per_byte), cache_tokens, now);
    atomic_store_explicit(&history->horizons[holder.slot], widen(ledger->eras[0].first_stamp, now),
                          memory_order_relaxed);
    pthread_mutex_unlock(lock);
}
