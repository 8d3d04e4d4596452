/*
 * The records of open requests, and of those that ended last. Each loop writes in a shard of its
 * own, whose lock only a reader ever contends for.
 */
#pragma once

#include "proxy/observe/record.h"

#include <pthread.h>

/* Starts as all zeros, and then journal_init. */
struct journal {
    pthread_mutex_t lock; /* Of the list of shards. */
    struct list shards;
    _Atomic uint64_t endings;
};

struct journal_shard {
    struct journal *journal;
    struct list link;
    pthread_mutex_t lock; /* Hold it to change a record that is in the shard. */
    struct list open;     /* Both have the oldest first. */
    struct list ended;
};

void journal_init(struct journal *journal);

void journal_shard_open(struct journal_shard *shard, struct journal *journal);
void journal_shard_close(struct journal_shard *shard); /* Once its requests have ended. */

/* Both need the shard's lock. The shard owns the record from the first. */
void journal_shard_begin(struct journal_shard *shard, struct record *record);
void journal_shard_end(struct journal_shard *shard, struct record *record, uint64_t kept);

struct journal_query {
    uint64_t kept; /* How many endings back to look. */
    size_t limit;
    struct slice id; /* Absent for any. */
    bool is_prefix;  /* `id` is only the start of an id. */
};

/* Appends the latest to arrive, newest first, as JSON with commas between. Returns their number. */
size_t journal_read(struct journal *journal, const struct journal_query *query, struct buffer *out);
