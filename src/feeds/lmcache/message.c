#include "feeds/lmcache/message.h"

#include "base/macros.h"

const char *lmcache_tier_name(enum lmcache_tier tier)
{
    return tier == LMCACHE_CPU ? "LocalCPUBackend" : "LocalDiskBackend";
}

bool lmcache_is_name(struct slice text)
{
    return text.data && text.length <= LMCACHE_NAME_BYTES_MAX &&
           !memchr(text.data, '\0', text.length);
}

/* Each of these readers returns the name of the field that it could not read, or NULL. */
typedef const char *reader(const msgpack_object *map, struct lmcache_message *message);

static const char *read_name(const msgpack_object *map, const char *field, struct slice *name)
{
    *name = unpack_string(unpack_field(map, field));
    return lmcache_is_name(*name) ? NULL : field;
}

static const char *read_number(const msgpack_object *map, const char *field, uint64_t *number)
{
    return unpack_unsigned(unpack_field(map, field), number) ? NULL : field;
}

static const char *read_array(const msgpack_object *map, const char *field,
                              struct lmcache_message *message)
{
    message->items = unpack_field(map, field);
    message->count = unpack_count(message->items);
    return unpack_is(message->items, MSGPACK_OBJECT_ARRAY) ? NULL : field;
}

static const char *read_key_array(const msgpack_object *map, const char *field,
                                  struct lmcache_message *message)
{
    const char *fault = read_array(map, field, message);
    uint64_t key;
    for (size_t i = 0; i < message->count; i++) {
        if (!unpack_bits(unpack_item(message->items, i), &key))
            return field;
    }
    return fault;
}

static const char *read_operation(const msgpack_object *map, struct lmcache_operation *operation)
{
    if (!unpack_bits(unpack_field(map, "key"), &operation->key))
        return "key";
    const msgpack_object *sequence = unpack_field(map, "seq_num");
    operation->numbered = unpack_unsigned(sequence, &operation->sequence);
    return operation->numbered || unpack_is_missing(sequence) ? NULL : "seq_num";
}

static const char *read_listed_operation(const msgpack_object *map,
                                         struct lmcache_operation *operation)
{
    struct slice type = unpack_string(unpack_field(map, "op_type"));
    operation->admits = slice_is(type, "admit");
    return operation->admits || slice_is(type, "evict") ? read_operation(map, operation)
                                                        : "op_type";
}

static const char *read_instance(const msgpack_object *map, struct lmcache_message *message)
{
    return read_name(map, "instance_id", &message->instance);
}

static const char *read_rank(const msgpack_object *map, struct lmcache_message *message)
{
    return read_number(map, "worker_id", &message->rank);
}

static const char *read_ip(const msgpack_object *map, struct lmcache_message *message)
{
    return read_name(map, "ip", &message->ip);
}

static const char *read_peer_url(const msgpack_object *map, struct lmcache_message *message)
{
    const char *field = unpack_field(map, "peer_init_url") ? "peer_init_url" : "distributed_url";
    if (unpack_is_missing(unpack_field(map, field)))
        return NULL;
    return read_name(map, field, &message->peer_url);
}

static const char *read_tier(const msgpack_object *map, struct lmcache_message *message)
{
    struct slice location;
    const char *fault = read_name(map, "location", &location);
    while (message->tier < LMCACHE_TIER_COUNT &&
           !slice_is(location, lmcache_tier_name(message->tier)))
        message->tier++;
    return fault;
}

static const char *read_eviction(const msgpack_object *map, struct lmcache_message *message)
{
    message->count = 1;
    return read_operation(map, &message->single);
}

static const char *read_admission(const msgpack_object *map, struct lmcache_message *message)
{
    message->single.admits = true;
    return read_eviction(map, message);
}

static const char *read_operations(const msgpack_object *map, struct lmcache_message *message)
{
    const char *fault = read_array(map, "operations", message);
    struct lmcache_operation operation;
    for (size_t i = 0; !fault && i < message->count; i++)
        fault = read_listed_operation(unpack_item(message->items, i), &operation);
    return fault;
}

static const char *read_sync_id(const msgpack_object *map, struct lmcache_message *message)
{
    return read_name(map, "sync_id", &message->sync_id);
}

static const char *read_batch_count(const msgpack_object *map, struct lmcache_message *message)
{
    return read_number(map, "batch_count", &message->batch);
}

static const char *read_batch_id(const msgpack_object *map, struct lmcache_message *message)
{
    return read_number(map, "batch_id", &message->batch);
}

static const char *read_keys(const msgpack_object *map, struct lmcache_message *message)
{
    return read_key_array(map, "keys", message);
}

static const char *read_hashes(const msgpack_object *map, struct lmcache_message *message)
{
    return read_key_array(map, "hashes", message);
}

/* Every message also has an instance and a rank. Fields that we have no use for go unread. */
static const struct shape {
    const char *tag;
    enum lmcache_kind kind;
    reader *readers[4];
} shapes[] = {
    {"BatchedKVOperationMsg", LMCACHE_OPERATIONS, {read_tier, read_operations}},
    {"KVAdmitMsg", LMCACHE_OPERATIONS, {read_tier, read_admission}},
    {"KVEvictMsg", LMCACHE_OPERATIONS, {read_tier, read_eviction}},
    {"HeartbeatMsg", LMCACHE_HEARTBEAT, {read_ip, read_peer_url}},
    {"RegisterMsg", LMCACHE_REGISTER, {read_ip, read_peer_url}},
    {"DeRegisterMsg", LMCACHE_DEREGISTER, {read_ip}},
    {"FullSyncStartMsg", LMCACHE_SYNC_START, {read_tier, read_sync_id, read_batch_count}},
    {"FullSyncBatchMsg", LMCACHE_SYNC_BATCH, {read_sync_id, read_batch_id, read_keys}},
    {"FullSyncEndMsg", LMCACHE_SYNC_END, {read_sync_id}},
    {"FullSyncStatusMsg", LMCACHE_SYNC_STATUS, {read_sync_id}},
    {"BatchedP2PLookupMsg", LMCACHE_PEER_LOOKUP, {read_hashes}},
};

static const char *read_shape(const struct shape *shape, const msgpack_object *map,
                              struct lmcache_message *message)
{
    message->kind = shape->kind;
    const char *fault = read_instance(map, message);
    if (!fault)
        fault = read_rank(map, message);
    for (reader *const *next = shape->readers; !fault && *next; next++)
        fault = (*next)(map, message);
    return fault;
}

const char *lmcache_read(const msgpack_object *value, struct lmcache_message *message)
{
    *message = (struct lmcache_message){0};
    struct slice tag = unpack_string(unpack_field(value, "type"));
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (slice_is(tag, shapes[i].tag))
            return read_shape(&shapes[i], value, message);
    }
    return "type";
}

static struct lmcache_operation relayed_operation_at(const struct lmcache_message *message,
                                                     size_t index)
{
    uint64_t note = lmcache_key_at(message, 2 * index + 1);
    uint64_t lead = (uint64_t)((int64_t)note >> LMCACHE_NOTE_BITS);
    return (struct lmcache_operation){
        .key = lmcache_key_at(message, 2 * index),
        .sequence = message->batch + index + lead,
        .numbered = note & LMCACHE_NOTE_NUMBERED,
        .admits = note & LMCACHE_NOTE_ADMITS,
    };
}

struct lmcache_operation lmcache_operation_at(const struct lmcache_message *message, size_t index)
{
    if (message->is_relayed)
        return relayed_operation_at(message, index);
    struct lmcache_operation operation = message->single;
    if (message->items)
        read_listed_operation(unpack_item(message->items, index), &operation);
    return operation;
}

uint64_t lmcache_key_at(const struct lmcache_message *message, size_t index)
{
    uint64_t key = 0;
    unpack_bits(unpack_item(message->items, index), &key);
    return key;
}
