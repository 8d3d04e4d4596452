/*
 * What replicas tell each other, in MessagePack:
 *
 *     batch    [format version, key scheme's version, replica, seed's mark, [record, ...]]
 *     record   [kind, its numbers as the table in record.c lists them, whatever follows]
 *
 * A placement goes on with a hash and a count of tokens for each block, and an LMCache record with
 * one message. Readers pass over kinds, and anything further in a record, that they do not know.
 */
#pragma once

#include "key/routing_key.h"
#include "wire/unpack.h"

enum {
    BATCH_FORMAT_VERSION = 1
};

/* The numbers are part of the format. */
enum record_kind {
    RECORD_PLACEMENT = 0,
    RECORD_LOAD = 1,
    RECORD_BRANCH = 2,
    RECORD_CENSUS = 3,   /* The sender has no load but what follows in this batch. */
    RECORD_RESTART = 4,  /* The target has lost its cache. */
    RECORD_ARRIVAL = 5,  /* The target is new, though another may have had its name. */
    RECORD_FAREWELL = 6, /* The sender is stopping. */
    RECORD_LMCACHE = 7,
    RECORD_END = 8,  /* A request whose placement was told has ended. */
    RECORD_LINE = 9, /* How many of a model's requests the sender holds for cache room. */
    RECORD_KIND_COUNT,
};

const char *record_kind_name(enum record_kind kind);

/* Fields that its kind lacks are zero. */
struct record {
    enum record_kind kind;
    uint64_t target; /* A hash of its name. */
    uint64_t age_ms; /* When the batch was made. */

    uint64_t process; /* A mark of the engine's start time, or zero if that is unknown. */
    uint64_t scope;
    const struct key_block *blocks;
    uint32_t block_count;
    double tokens_per_byte; /* Zero when read, since all tokens are then fixed ones. */

    uint64_t prompt; /* The hash of its last block. */
    uint64_t branch;
    uint64_t in_flight;
    uint64_t prefilling;
    uint64_t backlog_tokens;
    uint64_t context_tokens;

    uint64_t model; /* A hash of its name. */
    uint64_t held;

    struct slice packed_message;   /* To write: one MessagePack value. */
    const msgpack_object *message; /* When read. */
};

struct batch_head {
    uint64_t key_scheme;
    uint64_t replica;
    uint64_t seed_mark;
};

/* All zeros is empty. */
struct batch_writer {
    struct buffer records;
    size_t count;
};

void batch_add(struct batch_writer *writer, const struct record *record);

/* Replaces the contents of `out`, and empties the writer. */
void batch_finish(struct batch_writer *writer, struct batch_head head, struct buffer *out);

/* All zeros is ready for use. */
struct batch_reader {
    struct batch_head head;
    size_t count;

    struct unpacked unpacked;
    const msgpack_object *records;
    struct buffer blocks;
};

/* These return why it must be skipped, as a fixed word, or NULL. The reader borrows `bytes`. */
const char *batch_open(struct batch_reader *reader, struct slice bytes);

/* The record lasts until the next call. */
const char *batch_read(struct batch_reader *reader, size_t index, struct record *record);

void batch_reader_free(struct batch_reader *reader);
