/* What a KV event message says, whichever engine and version wrote it. */
#pragma once

#include "wire/socket.h"
#include "wire/unpack.h"

#define KV_FRAME_BYTES_MAX (16 * MIB)

/* The `feed` label of the metrics. */
extern const char kv_events_label[];

/* Counts messages or blocks that were not indexed. `cause` is a literal. */
void kv_events_count_dropped(const char *cause, size_t count);

/* The sequence number that marks the end of a replay. */
#define SEQUENCE_END UINT64_MAX

/* Reads a live message or either form of replay reply. False means that it is neither. */
bool kv_frames_read(const struct wire_message *message, uint64_t *sequence, struct slice *payload);

/* Borrows its payload. */
struct kv_batch {
    uint64_t sequence;
    struct slice payload;
    const msgpack_object *events; /* NULL if the payload is malformed. */
    double time_s;                /* By the engine's clock. */
    uint64_t rank;
    struct unpacked unpacked;
};

void kv_batch_read(struct kv_batch *batch, uint64_t sequence, struct slice payload);
void kv_batch_free(struct kv_batch *batch);

enum kv_event_type {
    KV_EVENT_UNKNOWN,
    KV_EVENT_STORED,
    KV_EVENT_REMOVED,
    KV_EVENT_CLEARED,
};

/* Borrows its batch. */
struct kv_event {
    enum kv_event_type type;
    size_t block_count;
    const msgpack_object *hashes;
    uint64_t tier; /* Zero for the GPU; else stands for the medium, its owner and its locality. */
    uint64_t group;

    /* The rest is for stores. */
    uint64_t parent; /* Zero at the start of a prompt. */
    uint32_t block_tokens;
    size_t token_count;
    const msgpack_object *tokens;
    struct slice adapter;
    struct slice salt;
    bool whole_prefix; /* Its kind of attention keeps every block of a prompt. */

    /* The leading blocks that tokens, adapter and salt describe in full. Media ends them. */
    size_t plain_blocks;
};

/* False means that the event is malformed. */
bool kv_event_read(const msgpack_object *value, struct kv_event *event);

/* The engine's names for `count` blocks from `first`, as opaque values. */
void kv_event_handles(const struct kv_event *event, size_t first, size_t count, uint64_t *handles);

void kv_event_tokens(const struct kv_event *event, size_t first, size_t count, uint32_t *ids);
