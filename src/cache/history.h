/*
 * Which prefixes were sent to whom: a guess at what each cache holds that needs nothing from the
 * engines. Any thread may call; reading takes no lock.
 */
#pragma once

#include "cache/cache_size.h"
#include "cache/holder.h"
#include "key/routing_key.h"

enum {
    HISTORY_SLOTS_MAX = 8192
};

struct history;

/* Never uses more than `bytes`, plus 4,200 for each slot in use. NULL means out of memory. */
struct history *history_create(size_t bytes, uint32_t slots);
void history_destroy(struct history *history); /* Accepts NULL. */
size_t history_bytes(const struct history *history);

/* The stamp of the latest record. Stamps only rise. */
uint64_t history_clock(const struct history *history);

/* How much of a prompt was ever sent anywhere, whether or not it is still held. */
struct history_hit {
    uint32_t blocks;
    uint32_t shared_blocks; /* Those of them that were sent to more than one slot. */

    /* Who was last sent the last of them. The identity is zero if that one has been succeeded. */
    struct holder holder;
    uint64_t stamp;
    bool was_evicted;     /* By that holder, to make room. */
    uint32_t sharer_slot; /* Who was last sent the last shared block. */
};

/* The hit for that many leading blocks at one slot. Its stamp is zero if they never went there. */
struct history_hit history_hit_at(const struct history *history, const struct routing_key *key,
                                  uint32_t blocks, uint32_t slot);

struct history_match {
    struct holder holder;
    uint64_t since; /* Records stamped before this are ignored. */

    /* The result: how many of the key's leading blocks it holds. */
    uint32_t blocks;

    /*
     * Whatever it holds beyond these has left the GPU's memory, and the host's. They ignore `since`
     * and may exceed `blocks`, so that they also apply to what a feed reports.
     */
    uint32_t fast_blocks;
    uint32_t memory_blocks;
};

/* `count` may be zero, for the hit alone. */
struct history_hit history_match(const struct history *history, const struct routing_key *key,
                                 struct history_match *matches, size_t count);

/* What a holder is taken to have. */
struct contents {
    uint64_t tokens;
    uint64_t age; /* Of the oldest of them, in stamps. */
};

struct contents history_contents(const struct history *history, struct holder holder);

/* The session of that record has ended, so that this many of its tokens are not worth keeping. */
void history_spend(struct history *history, struct holder holder, uint64_t stamp, uint32_t tokens);

/* The unspent tokens that are in use at the holder, or have been since that time. */
uint64_t history_tokens_since(struct history *history, struct holder holder, double since_s);

/* The request that last used a hit's blocks. */
struct last_use {
    double ended_s;       /* Infinity if it is still open, and NAN if its holder has gone. */
    uint32_t held_tokens; /* Unlike a match, this allows for how long each request was open. */
};

/* `tokens` is the length of the hit. */
struct last_use history_last_use(struct history *history, const struct history_hit *hit,
                                 uint32_t tokens);

/*
 * A stretch of a prompt that the holder had been sent before. Whether the engine still has that
 * stretch tells whether its cache is deeper than the stretch lay.
 */
struct revisit {
    uint64_t stamp; /* Of the earlier record. Zero if there is no such stretch. */
    uint32_t start_tokens;
    uint32_t end_tokens;

    /* Bounds on the tokens that the holder had used since, including those before the stretch. */
    uint64_t least_depth;
    uint64_t most_depth;
};

/* What one record did. All zeros if nothing was recorded. */
struct history_receipt {
    struct holder holder;
    uint64_t stamp;
    double tokens_per_byte;
    uint32_t held_blocks;   /* Those that the holder was taken to have already. */
    struct revisit revisit; /* The deepest that is long enough to show in an engine's count. */
};

/* Cannot fail. The holder forgets what it used least lately, to stay within `size`. */
struct history_receipt history_record(struct history *history, const struct routing_key *key,
                                      struct holder holder, double tokens_per_byte,
                                      struct cache_size size);

/*
 * A record's blocks are in use until one of these two is called. The second takes back the blocks
 * that the record added, except those that were sent again since.
 */
void history_end_use(struct history *history, const struct history_receipt *receipt,
                     double ended_s);
void history_retract(struct history *history, const struct routing_key *key,
                     const struct history_receipt *receipt);
