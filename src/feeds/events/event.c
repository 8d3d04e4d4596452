#include "feeds/events/event.h"

#include "base/hash.h"
#include "metrics/metrics.h"

#include <endian.h>

enum {
    BLOCK_TOKENS_MAX = 1 << 20,
    MAP_ONLY = INT32_MAX, /* The position of a field that arrays never had. */
};

const char kv_events_label[] = "kv_events";

void kv_events_count_dropped(const char *cause, size_t count)
{
    metrics_record(METRIC_FEED_DROPPED, LABELS(kv_events_label, cause), (double)count);
}

bool kv_frames_read(const struct wire_message *message, uint64_t *sequence, struct slice *payload)
{
    if (message->count < 3 || message->count > 4)
        return false;
    struct slice number = message->frames[message->count - 2];
    if (number.length != sizeof *sequence)
        return false;
    memcpy(sequence, number.data, sizeof *sequence);
    *sequence = be64toh(*sequence);
    *payload = message->frames[message->count - 1];
    return true;
}

/* Older versions write a structure as an array, and newer ones as a map. */
static const msgpack_object *field(const msgpack_object *value, size_t position, const char *name)
{
    return unpack_is(value, MSGPACK_OBJECT_MAP) ? unpack_field(value, name)
                                                : unpack_item(value, position);
}

static bool read_optional(const msgpack_object *value, uint64_t *number)
{
    return unpack_is_missing(value) || unpack_unsigned(value, number);
}

void kv_batch_read(struct kv_batch *batch, uint64_t sequence, struct slice payload)
{
    *batch = (struct kv_batch){.sequence = sequence, .payload = payload};
    const msgpack_object *root = unpack(&batch->unpacked, payload);
    const msgpack_object *time = field(root, 0, "ts");
    const msgpack_object *events = field(root, 1, "events");

    if (unpack_is(time, MSGPACK_OBJECT_FLOAT64))
        batch->time_s = time->via.f64;
    if (unpack_is(events, MSGPACK_OBJECT_ARRAY) &&
        read_optional(field(root, 2, "data_parallel_rank"), &batch->rank))
        batch->events = events;
}

void kv_batch_free(struct kv_batch *batch)
{
    unpacked_free(&batch->unpacked);
}

/* The integer form of a digest is its last eight bytes, so both forms give the same handle. */
static bool read_handle(const msgpack_object *value, uint64_t *handle)
{
    if (!unpack_is(value, MSGPACK_OBJECT_BIN))
        return unpack_bits(value, handle);

    struct slice digest = unpack_binary(value);
    *handle = 0;
    for (size_t i = digest.length - MIN(digest.length, sizeof *handle); i < digest.length; i++)
        *handle = *handle << 8 | (uint8_t)digest.data[i];
    return digest.length > 0;
}

/* SGLang's speculative decoding pairs each token with the one that follows it. */
static const msgpack_object *token_at(const msgpack_object *tokens, size_t index)
{
    const msgpack_object *token = &tokens->via.array.ptr[index];
    return token->type == MSGPACK_OBJECT_ARRAY ? unpack_item(token, 0) : token;
}

static bool read_hashes(const msgpack_object *value, struct kv_event *event)
{
    event->hashes = field(value, 1, "block_hashes");
    event->block_count = unpack_count(event->hashes);
    for (size_t i = 0; i < event->block_count; i++) {
        uint64_t handle;
        if (!read_handle(unpack_item(event->hashes, i), &handle))
            return false;
    }
    return unpack_is(event->hashes, MSGPACK_OBJECT_ARRAY);
}

static bool read_tokens(const msgpack_object *value, struct kv_event *event)
{
    event->tokens = field(value, 3, "token_ids");
    event->token_count = unpack_count(event->tokens);
    for (size_t i = 0; i < event->token_count; i++) {
        const msgpack_object *token = token_at(event->tokens, i);
        if (!unpack_is(token, MSGPACK_OBJECT_POSITIVE_INTEGER) &&
            !unpack_is(token, MSGPACK_OBJECT_NEGATIVE_INTEGER))
            return false;
    }

    uint64_t block_tokens;
    if (!unpack_unsigned(field(value, 4, "block_size"), &block_tokens) ||
        block_tokens > BLOCK_TOKENS_MAX)
        return false;
    event->block_tokens = (uint32_t)block_tokens;
    return unpack_is_missing(event->tokens) || unpack_is(event->tokens, MSGPACK_OBJECT_ARRAY);
}

static uint64_t read_tier(const msgpack_object *value, size_t position)
{
    struct slice medium = unpack_string(field(value, position, "medium"));
    struct slice owner = unpack_string(field(value, MAP_ONLY, "ownership"));
    bool remote = slice_is(unpack_string(field(value, MAP_ONLY, "locality")), "REMOTE");
    if (!remote && (!medium.data || slice_is_caseless(medium, "GPU")))
        return 0;
    return hash_bytes(medium, hash_bytes(owner, remote));
}

static bool keeps_whole_prefix(struct slice kind)
{
    return !kind.data || slice_is(kind, "full_attention") || slice_is(kind, "mla_attention") ||
           slice_is(kind, "sink_full_attention");
}

/* A block's extra keys are unlabelled: its adapter, any media, the salt, any embeddings' digest. */
static void read_extra_keys(const msgpack_object *entries, struct kv_event *event)
{
    for (size_t block = 0; block < MIN(unpack_count(entries), event->plain_blocks); block++) {
        const msgpack_object *keys = unpack_item(entries, block);
        for (size_t i = 0; i < unpack_count(keys); i++) {
            struct slice text = unpack_string(unpack_item(keys, i));
            if (i == 0 && text.data && event->adapter.data && slice_equal(text, event->adapter))
                continue;
            if (text.data && block == 0 && event->parent == 0)
                event->salt = text;
            else
                event->plain_blocks = block;
        }
    }
}

static void read_scope(const msgpack_object *value, struct kv_event *event)
{
    /* In arrays, SGLang has the salt where vLLM has the adapter's name, but never has its id. */
    bool has_adapter_id = !unpack_is_missing(field(value, 5, "lora_id"));
    event->adapter = unpack_string(field(value, has_adapter_id ? 7 : MAP_ONLY, "lora_name"));
    event->salt = unpack_string(field(value, has_adapter_id ? MAP_ONLY : 7, "cache_salt"));

    /* The id alone means nothing outside the engine's process. */
    event->plain_blocks = has_adapter_id && !event->adapter.data ? 0 : event->block_count;
    read_extra_keys(field(value, 8, "extra_keys"), event);
}

static bool read_store(const msgpack_object *value, struct kv_event *event)
{
    const msgpack_object *parent = field(value, 2, "parent_block_hash");
    if (!read_hashes(value, event) || !read_tokens(value, event) ||
        !(unpack_is_missing(parent) || read_handle(parent, &event->parent)) ||
        !read_optional(field(value, 9, "group_idx"), &event->group))
        return false;

    event->tier = read_tier(value, 6);
    event->whole_prefix = keeps_whole_prefix(unpack_string(field(value, 10, "kv_cache_spec_kind")));
    read_scope(value, event);
    return true;
}

bool kv_event_read(const msgpack_object *value, struct kv_event *event)
{
    *event = (struct kv_event){0};
    struct slice name = unpack_string(field(value, 0, "type"));

    if (slice_is(name, "BlockStored")) {
        event->type = KV_EVENT_STORED;
        return read_store(value, event);
    }
    if (slice_is(name, "BlockRemoved")) {
        event->type = KV_EVENT_REMOVED;
        event->tier = read_tier(value, 2);
        return read_hashes(value, event) &&
               read_optional(field(value, 3, "group_idx"), &event->group);
    }
    if (slice_is(name, "AllBlocksCleared"))
        event->type = KV_EVENT_CLEARED;
    return name.data != NULL;
}

void kv_event_handles(const struct kv_event *event, size_t first, size_t count, uint64_t *handles)
{
    for (size_t i = 0; i < count; i++)
        read_handle(unpack_item(event->hashes, first + i), &handles[i]);
}

void kv_event_tokens(const struct kv_event *event, size_t first, size_t count, uint32_t *ids)
{
    for (size_t i = 0; i < count; i++)
        ids[i] = (uint32_t)token_at(event->tokens, first + i)->via.u64;
}
