/*
 * One table holds an 8-byte entry for each (block, holder): a tag, the holder's slot, and the stamp
 * of the last request that sent that block there. Eight entries make a bucket, which is one cache
 * line. A full bucket gives up its oldest entry, and that alone enforces the memory budget.
 *
 * A block's latest entry lies at its home, which the block alone determines. When another holder
 * takes the home over, the entry there moves aside, to a place that block and slot determine. Most
 * blocks only ever have one holder, so one line answers for the whole fleet.
 *
 * Eviction deletes nothing. Each holder has a horizon, and entries stamped before it are forgotten.
 * They still tell that the block was seen.
 *
 * A request stamps all its blocks, so a block is never older than one that follows it. Whoever
 * holds a block therefore holds those before it, and a match can be found by bisection.
 */
#include "cache/history.h"

#include "base/hash.h"
#include "base/invariant.h"
#include "base/macros.h"
#include "cache/ledger.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    WAYS = 8,
    LOCK_COUNT = 64,
    PREFETCH_BLOCKS = 16,
    BYTES_WARMED_BY_RECORD = 4 * 4096, /* A short prompt touches about four pages. */

    /* More stamps than other threads can issue during one call. */
    STAMP_LEAD = 1 << 20,

    /* Engines count in blocks and our positions are estimates, so a revisit has a least length. */
    REVISIT_TOKENS_MIN = 128,
    REVISIT_PARTS_MAX = 8, /* It is at least one part in so many of the prompt up to its end. */
};

/* An entry, from its top bit down: tag (22), shared (1), slot (13), stamp (28). Zero is unused. */
enum {
    SLOT_SHIFT = 28,
    SHARED_SHIFT = 41,
    TAG_SHIFT = 42,
    STAMP_MASK = (1 << SLOT_SHIFT) - 1,
};
_Static_assert(HISTORY_SLOTS_MAX == 1 << (SHARED_SHIFT - SLOT_SHIFT), "an entry holds any slot");

static const uint64_t shared_bit = UINT64_C(1) << SHARED_SHIFT;

struct bucket {
    _Atomic uint64_t entries[WAYS];
};

/* A slot's present holder. */
struct tenancy {
    _Atomic uint64_t identity;
    _Atomic uint64_t first_stamp;
    _Atomic uint64_t horizon;
    _Atomic uint64_t memory_horizon;
    _Atomic uint64_t fast_horizon;
    _Atomic uint64_t held_tokens;
    struct cache_size size; /* As of the latest record. Under the ledger's lock. */
};

struct history {
    struct bucket *buckets;
    uint64_t bucket_count;
    _Atomic uint64_t clock;
    uint64_t warm_stamp; /* By which most of its pages are in use. */
    struct tenancy *tenancies;
    struct ledger *ledgers;
    pthread_mutex_t ledger_locks[LOCK_COUNT];
};

struct history *history_create(size_t bytes, uint32_t slots)
{
    INVARIANT(slots <= HISTORY_SLOTS_MAX);
    struct history *history = calloc(1, sizeof *history);
    if (!history)
        return NULL;

    /* Pages cost nothing until they are written. */
    history->bucket_count = MIN(MAX(bytes / sizeof(struct bucket), 1), UINT32_MAX);
    history->buckets = mmap(NULL, history_bytes(history), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    history->tenancies = calloc(HISTORY_SLOTS_MAX, sizeof *history->tenancies);
    history->ledgers = calloc(slots, sizeof *history->ledgers);
    if (history->buckets == MAP_FAILED || !history->tenancies || !history->ledgers) {
        history_destroy(history);
        return NULL;
    }

    history->clock = UINT64_C(1) << 33; /* So that widening a stamp cannot go below zero. */
    history->warm_stamp = history->clock + 1 + history_bytes(history) / BYTES_WARMED_BY_RECORD;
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
    free(history->tenancies);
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

static uint32_t slot_of(uint64_t entry)
{
    return (uint32_t)(entry >> SLOT_SHIFT) % HISTORY_SLOTS_MAX;
}

static uint64_t stamp_of(uint64_t entry, uint64_t now)
{
    uint64_t latest = now + STAMP_LEAD;
    return entry ? latest - ((latest - entry) & STAMP_MASK) : 0;
}

struct address {
    struct bucket *bucket;
    uint64_t tag; /* Never zero. */
};

static struct address address_of(const struct history *history, uint64_t hash)
{
    uint64_t tag = (uint32_t)hash >> (TAG_SHIFT - 32);
    return (struct address){&history->buckets[(hash >> 32) * history->bucket_count >> 32],
                            tag + (tag == 0)};
}

static struct address home_of(const struct history *history, const struct routing_key *key,
                              uint32_t block)
{
    return address_of(history, hash_scramble(key->blocks[block].hash ^ key->scope));
}

static struct address aside_of(const struct history *history, const struct routing_key *key,
                               uint32_t block, uint32_t slot)
{
    return address_of(history, hash_chain(key->blocks[block].hash ^ key->scope, slot));
}

static uint64_t load_entry(const struct bucket *bucket, size_t way)
{
    return atomic_load_explicit(&bucket->entries[way], memory_order_relaxed);
}

/* Zero if there is none. */
static uint64_t find_entry(struct address address)
{
    for (size_t way = 0; way < WAYS; way++) {
        uint64_t entry = load_entry(address.bucket, way);
        if (entry >> TAG_SHIFT == address.tag)
            return entry;
    }
    return 0;
}

/* The slot's entry for the block, given the one at the block's home. */
static uint64_t find_own_entry(const struct history *history, const struct routing_key *key,
                               uint32_t block, uint32_t slot, uint64_t home)
{
    if (slot_of(home) == slot)
        return home;
    return home & shared_bit ? find_entry(aside_of(history, key, block, slot)) : 0;
}

/*
 * The number of leading blocks, up to `ceiling`, whose home entry has any of these bits; and the
 * entry of the last. The first block is tried first, since most prompts lack even that.
 */
static uint32_t count_homes(const struct history *history, const struct routing_key *key,
                            uint32_t ceiling, uint64_t bits, uint64_t *last)
{
    uint32_t blocks = 0;
    while (blocks < ceiling) {
        uint32_t block = blocks == 0 ? 0 : (blocks + ceiling) / 2;
        if (block > 0) {
            __builtin_prefetch(home_of(history, key, (blocks + block) / 2).bucket);
            __builtin_prefetch(home_of(history, key, (block + ceiling) / 2).bucket);
        }

        uint64_t entry = find_entry(home_of(history, key, block));
        if (entry & bits) {
            blocks = block + 1;
            *last = entry;
        } else {
            ceiling = block;
        }
    }
    return blocks;
}

static struct history_hit read_hit(const struct history *history, uint32_t blocks, uint64_t last,
                                   uint64_t now)
{
    const struct tenancy *tenancy = &history->tenancies[slot_of(last)];
    struct history_hit hit = {blocks, .stamp = stamp_of(last, now)};
    bool is_current = hit.stamp >= tenancy->first_stamp;
    hit.holder = (struct holder){slot_of(last), is_current ? tenancy->identity : 0};
    hit.was_evicted = is_current && hit.stamp < tenancy->horizon;
    return hit;
}

struct history_hit history_hit_at(const struct history *history, const struct routing_key *key,
                                  uint32_t blocks, uint32_t slot)
{
    uint64_t home = find_entry(home_of(history, key, blocks - 1));
    return read_hit(history, blocks, find_own_entry(history, key, blocks - 1, slot, home),
                    history_clock(history));
}

static struct history_hit follow(const struct history *history, const struct routing_key *key,
                                 uint64_t now)
{
    uint64_t last = 0;
    uint32_t blocks = count_homes(history, key, key->count, UINT64_MAX, &last);
    struct history_hit hit = read_hit(history, blocks, last, now);

    hit.shared_blocks =
        last & shared_bit ? hit.blocks : count_homes(history, key, hit.blocks, shared_bit, &last);
    hit.sharer_slot = slot_of(last);
    return hit;
}

/* A holder mostly has all that it could or nothing, so both ends are tried before the middle. */
static uint32_t count_held(const struct history *history, const struct routing_key *key,
                           const struct history_match *match, uint64_t horizon, uint32_t ceiling,
                           uint64_t now)
{
    uint32_t slot = match->holder.slot;
    if (ceiling == 0 || history->tenancies[slot].identity != match->holder.identity)
        return 0;

    uint32_t blocks = 0;
    for (uint32_t block = ceiling - 1; blocks < ceiling;) {
        uint64_t home = find_entry(home_of(history, key, block));
        if (stamp_of(find_own_entry(history, key, block, slot, home), now) >= horizon)
            blocks = block + 1;
        else
            ceiling = block;
        block = blocks == 0 ? 0 : (blocks + ceiling) / 2;
    }
    return blocks;
}

struct history_hit history_match(const struct history *history, const struct routing_key *key,
                                 struct history_match *matches, size_t count)
{
    /* A record mostly follows, and will by then find its first buckets at hand. */
    for (uint32_t block = 0; block < MIN(key->count, PREFETCH_BLOCKS); block++)
        __builtin_prefetch(home_of(history, key, block).bucket);

    uint64_t now = history_clock(history);
    struct history_hit hit = follow(history, key, now);

    for (size_t i = 0; i < count && hit.shared_blocks > 0; i++)
        __builtin_prefetch(
            aside_of(history, key, hit.shared_blocks - 1, matches[i].holder.slot).bucket);
    for (size_t i = 0; i < count; i++) {
        struct history_match *match = &matches[i];
        uint32_t ceiling = match->holder.slot == hit.holder.slot ? hit.blocks : hit.shared_blocks;
        match->blocks = 0;
        match->fast_blocks = match->memory_blocks = key->count;
        if (ceiling == 0)
            continue;

        const struct tenancy *tenancy = &history->tenancies[match->holder.slot];
        uint64_t horizon = tenancy->horizon;
        uint64_t memory_horizon = tenancy->memory_horizon;
        uint64_t fast_horizon = tenancy->fast_horizon;
        match->blocks = count_held(history, key, match, MAX(horizon, match->since), ceiling, now);
        if (memory_horizon > horizon)
            match->memory_blocks = count_held(history, key, match, memory_horizon, ceiling, now);
        if (fast_horizon > horizon)
            match->fast_blocks = count_held(history, key, match, fast_horizon, ceiling, now);
    }
    return hit;
}

/* The way that has the address's entry, or else the one to give up for it. */
static _Atomic uint64_t *choose_way(struct address address, uint64_t now)
{
    size_t victim = 0;
    uint64_t oldest = UINT64_MAX;
    for (size_t way = 0; way < WAYS; way++) {
        uint64_t entry = load_entry(address.bucket, way);
        if (entry >> TAG_SHIFT == address.tag || entry == 0)
            return &address.bucket->entries[way]; /* Ways fill in order, and never empty. */

        uint64_t stamp = stamp_of(entry, now);
        victim = stamp < oldest ? way : victim;
        oldest = MIN(stamp, oldest);
    }
    return &address.bucket->entries[victim];
}

static void move_aside(const struct history *history, const struct routing_key *key, uint32_t block,
                       uint64_t entry, uint64_t now)
{
    if (stamp_of(entry, now) < history->tenancies[slot_of(entry)].horizon)
        return;
    struct address aside = aside_of(history, key, block, slot_of(entry));
    atomic_store_explicit(choose_way(aside, now),
                          aside.tag << TAG_SHIFT | (entry & (shared_bit - 1)),
                          memory_order_relaxed);
}

/* Returns the slot's previous stamp, or 0. Racing threads can lose an entry, and nothing worse. */
static uint64_t stamp_block(const struct history *history, const struct routing_key *key,
                            uint32_t block, uint32_t slot, uint64_t now)
{
    struct address home = home_of(history, key, block);
    _Atomic uint64_t *way = choose_way(home, now);
    uint64_t entry = home.tag << TAG_SHIFT | (uint64_t)slot << SLOT_SHIFT | (now & STAMP_MASK);

    uint64_t before = atomic_load_explicit(way, memory_order_relaxed);
    if (before >> TAG_SHIFT != home.tag)
        before = 0;
    if (!before || (slot_of(before) == slot && !(before & shared_bit))) {
        atomic_store_explicit(way, entry, memory_order_relaxed);
        return stamp_of(before, now);
    }

    /* Threads do race for a shared block, and the exchange hands each the entry that it ousts. */
    before = atomic_exchange_explicit(way, entry | shared_bit, memory_order_relaxed);
    if (before >> TAG_SHIFT != home.tag)
        return 0;
    if (slot_of(before) != slot)
        move_aside(history, key, block, before, now);
    return stamp_of(find_own_entry(history, key, block, slot, before), now);
}

/* Takes a run of blocks that share a stamp off the ledger, since they are being used again. */
static void withdraw_run(struct ledger *ledger, struct revisit run, struct history_receipt *receipt)
{
    uint32_t tokens = run.end_tokens - run.start_tokens;
    if (tokens >= MAX(REVISIT_TOKENS_MIN, run.end_tokens / REVISIT_PARTS_MAX)) {
        /* The runs before this one are newer, but have been withdrawn already. */
        struct depths depths = ledger_depths(ledger, run.stamp);
        run.least_depth = depths.least + run.start_tokens;
        run.most_depth = MAX(depths.utmost, depths.least + tokens) - tokens + run.start_tokens;
        receipt->revisit = run;
    }
    ledger_withdraw(ledger, run.stamp, tokens);
}

static void stamp_blocks(const struct history *history, const struct routing_key *key,
                         struct history_receipt *receipt)
{
    uint32_t slot = receipt->holder.slot;
    const struct tenancy *tenancy = &history->tenancies[slot];
    struct revisit run = {0};
    for (uint32_t block = 0; block <= key->count; block++) {
        if (block + PREFETCH_BLOCKS < key->count)
            __builtin_prefetch(home_of(history, key, block + PREFETCH_BLOCKS).bucket, 1);
        uint64_t stamp =
            block < key->count ? stamp_block(history, key, block, slot, receipt->stamp) : 0;
        if (stamp == run.stamp)
            continue;

        run.end_tokens = routing_key_tokens(key, block, receipt->tokens_per_byte);
        if (run.stamp >= tenancy->first_stamp)
            withdraw_run(&history->ledgers[slot], run, receipt);
        if (run.stamp >= tenancy->horizon)
            receipt->held_blocks = block;
        run = (struct revisit){stamp, run.end_tokens};
    }
}

static void set_horizons(struct tenancy *tenancy, const struct ledger *ledger)
{
    struct extent whole = ledger_extent(ledger, tenancy->size.tokens);
    uint64_t horizon = whole.horizon;
    atomic_store_explicit(&tenancy->held_tokens, whole.tokens, memory_order_relaxed);
    atomic_store_explicit(&tenancy->horizon, horizon, memory_order_relaxed);
    if (tenancy->size.memory_tokens > 0)
        horizon = ledger_extent(ledger, tenancy->size.memory_tokens).horizon;
    atomic_store_explicit(&tenancy->memory_horizon, horizon, memory_order_relaxed);
    if (tenancy->size.fast_tokens < tenancy->size.tokens)
        horizon = ledger_extent(ledger, tenancy->size.fast_tokens).horizon;
    atomic_store_explicit(&tenancy->fast_horizon, horizon, memory_order_relaxed);
}

struct history_receipt history_record(struct history *history, const struct routing_key *key,
                                      struct holder holder, double tokens_per_byte,
                                      struct cache_size size)
{
    /* A prompt that cannot fit is refused by the engine, and pushes nothing out. */
    struct history_receipt receipt = {0};
    uint32_t tokens = routing_key_tokens(key, key->count, tokens_per_byte);
    if (key->count == 0 || tokens > size.tokens)
        return receipt;

    pthread_mutex_t *lock = &history->ledger_locks[holder.slot % LOCK_COUNT];
    pthread_mutex_lock(lock);
    struct tenancy *tenancy = &history->tenancies[holder.slot];
    struct ledger *ledger = &history->ledgers[holder.slot];
    uint64_t now = ++history->clock;

    /* Identities only rise, so a smaller one is news that came too late. */
    if (holder.identity > tenancy->identity) {
        *ledger = (struct ledger){0};
        tenancy->horizon = tenancy->first_stamp = now;
        tenancy->memory_horizon = tenancy->fast_horizon = now;
        tenancy->identity = holder.identity;
    }
    if (holder.identity == tenancy->identity) {
        receipt = (struct history_receipt){holder, now, tokens_per_byte};
        stamp_blocks(history, key, &receipt);
        ledger_deposit(ledger, now, tokens, size);
        tenancy->size = size;
        set_horizons(tenancy, ledger);
    }
    pthread_mutex_unlock(lock);

    /* Probes land anywhere, so small pages miss the TLB. Huge ones would bloat an idle router. */
    if (now == history->warm_stamp)
        madvise(history->buckets, history_bytes(history), MADV_HUGEPAGE);
    return receipt;
}

/* Returns whether the entry at the address was the receipt's. */
static bool void_entry(const struct history *history, struct address address,
                       const struct history_receipt *receipt, uint64_t now)
{
    _Atomic uint64_t *way = choose_way(address, now);
    uint64_t entry = atomic_load_explicit(way, memory_order_relaxed);
    if (entry >> TAG_SHIFT != address.tag || slot_of(entry) != receipt->holder.slot ||
        stamp_of(entry, now) != receipt->stamp)
        return false;

    /* A shared entry leads to the other holders', so it is only backdated. Others lose their tag.
     */
    uint64_t stamp = MAX(history->tenancies[slot_of(entry)].first_stamp - 1, now - STAMP_MASK / 2);
    uint64_t rest = entry & shared_bit ? entry & ~(uint64_t)STAMP_MASK : shared_bit;
    return atomic_compare_exchange_strong(way, &entry, rest | (stamp & STAMP_MASK));
}

void history_retract(struct history *history, const struct routing_key *key,
                     const struct history_receipt *receipt)
{
    if (receipt->stamp == 0)
        return;
    uint32_t slot = receipt->holder.slot;
    pthread_mutex_t *lock = &history->ledger_locks[slot % LOCK_COUNT];
    pthread_mutex_lock(lock);
    if (history->tenancies[slot].identity == receipt->holder.identity) {
        uint64_t now = history_clock(history);
        uint32_t tokens = 0;
        for (uint32_t block = receipt->held_blocks; block < key->count; block++) {
            if (void_entry(history, home_of(history, key, block), receipt, now) ||
                void_entry(history, aside_of(history, key, block, slot), receipt, now))
                tokens += routing_key_tokens(key, block + 1, receipt->tokens_per_byte) -
                          routing_key_tokens(key, block, receipt->tokens_per_byte);
        }
        ledger_withdraw(&history->ledgers[slot], receipt->stamp, tokens);
        ledger_end_use(&history->ledgers[slot], receipt->stamp, 0);
        set_horizons(&history->tenancies[slot], &history->ledgers[slot]);
    }
    pthread_mutex_unlock(lock);
}

/* NULL, with the lock taken all the same, if the slot has passed to another holder. */
static struct ledger *lock_ledger(struct history *history, struct holder holder)
{
    pthread_mutex_lock(&history->ledger_locks[holder.slot % LOCK_COUNT]);
    bool is_current = history->tenancies[holder.slot].identity == holder.identity;
    return is_current && holder.identity != 0 ? &history->ledgers[holder.slot] : NULL;
}

static void unlock_ledger(struct history *history, struct holder holder)
{
    pthread_mutex_unlock(&history->ledger_locks[holder.slot % LOCK_COUNT]);
}

void history_end_use(struct history *history, const struct history_receipt *receipt, double ended_s)
{
    if (receipt->stamp == 0)
        return;
    struct ledger *ledger = lock_ledger(history, receipt->holder);
    if (ledger)
        ledger_end_use(ledger, receipt->stamp, ended_s);
    unlock_ledger(history, receipt->holder);
}

struct last_use history_last_use(struct history *history, const struct history_hit *hit,
                                 uint32_t tokens)
{
    struct last_use use = {NAN, tokens};
    const struct ledger *ledger = lock_ledger(history, hit->holder);
    if (ledger) {
        /* The others of its era may have ended before it or after it. */
        struct depths depths = ledger_depths(ledger, hit->stamp);
        uint64_t others = depths.most - MIN(depths.least + tokens, depths.most);
        uint64_t depth = depths.least + others / 2;
        uint64_t size = history->tenancies[hit->holder.slot].size.tokens;
        use.ended_s = ledger_used_s(ledger, hit->stamp);
        if (!isinf(use.ended_s))
            use.held_tokens = (uint32_t)MIN(size - MIN(depth, size), tokens);
    }
    unlock_ledger(history, hit->holder);
    return use;
}

void history_spend(struct history *history, struct holder holder, uint64_t stamp, uint32_t tokens)
{
    struct ledger *ledger = lock_ledger(history, holder);
    if (ledger)
        ledger_spend(ledger, stamp, tokens);
    unlock_ledger(history, holder);
}

uint64_t history_tokens_since(struct history *history, struct holder holder, double since_s)
{
    struct ledger *ledger = lock_ledger(history, holder);
    uint64_t tokens = ledger ? ledger_tokens_since(ledger, since_s) : 0;
    unlock_ledger(history, holder);
    return tokens;
}

struct contents history_contents(const struct history *history, struct holder holder)
{
    const struct tenancy *tenancy = &history->tenancies[holder.slot];
    if (tenancy->identity != holder.identity)
        return (struct contents){0};
    uint64_t horizon = tenancy->horizon;
    return (struct contents){tenancy->held_tokens, history_clock(history) + 1 - horizon};
}
