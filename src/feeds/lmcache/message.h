/* What workers send, in all three generations of the protocol. */
#pragma once

#include "wire/unpack.h"

enum {
    LMCACHE_NAME_BYTES_MAX = 512,
    LMCACHE_SYNC_BATCHES_MAX = 65536,
};

enum lmcache_kind {
    LMCACHE_UNKNOWN,
    LMCACHE_REGISTER,
    LMCACHE_HEARTBEAT,
    LMCACHE_DEREGISTER,
    LMCACHE_OPERATIONS,
    LMCACHE_SYNC_START,
    LMCACHE_SYNC_BATCH,
    LMCACHE_SYNC_END,
    LMCACHE_SYNC_STATUS,
    LMCACHE_PEER_LOOKUP,
    LMCACHE_SYNC_WANTED, /* Another replica wants a sync, and cannot ask the worker itself. */
};

enum lmcache_tier {
    LMCACHE_CPU,
    LMCACHE_DISK,
    LMCACHE_TIER_COUNT, /* Also stands for any other location. */
};

const char *lmcache_tier_name(enum lmcache_tier tier);

struct lmcache_operation {
    uint64_t key;
    uint64_t sequence;
    bool numbered; /* The oldest workers send no sequence numbers. */
    bool admits;
};

/*
 * A relayed operation's note: these flags and, above them, how far its sequence number is from
 * that of the first operation plus its own position. That is nearly always zero.
 */
enum {
    LMCACHE_NOTE_ADMITS = 1,
    LMCACHE_NOTE_NUMBERED = 2,
    LMCACHE_NOTE_BITS = 2,
};

/* Borrows the value that it was read from. Fields that its kind lacks are zero. */
struct lmcache_message {
    enum lmcache_kind kind;
    struct slice instance;
    uint64_t rank;
    bool takes_commands; /* Its sender waits for an answer. */
    bool is_relayed; /* By another replica. `batch` then also holds the first sequence number. */

    struct slice ip;
    struct slice peer_url;

    enum lmcache_tier tier;
    struct slice sync_id;
    uint64_t batch; /* A batch's number or, at the start of a sync, how many there will be. */

    size_t count;                    /* Of operations or keys. */
    const msgpack_object *items;     /* Their array, or NULL for... */
    struct lmcache_operation single; /* ...an operation that came by itself. */
};

bool lmcache_is_name(struct slice text);

/* Checks all of it. Returns the name of a field that is wrong, or NULL. Sets `kind` either way. */
const char *lmcache_read(const msgpack_object *value, struct lmcache_message *message);

struct lmcache_operation lmcache_operation_at(const struct lmcache_message *message, size_t index);
uint64_t lmcache_key_at(const struct lmcache_message *message, size_t index);
