#include "feeds/lmcache/relay.h"

#include "wire/pack.h"

enum field {
    FIELD_KIND,
    FIELD_INSTANCE,
    FIELD_RANK,
    FIELD_IP,
    FIELD_PEER_URL,
    FIELD_TIER,
    FIELD_SYNC_ID,
    FIELD_BATCH,
    FIELD_TAKES_COMMANDS,
    FIELD_ITEMS,
    FIELD_COUNT,
};

/* A kind goes by its position here, which is part of the format. */
static const enum lmcache_kind kinds[] = {
    LMCACHE_REGISTER,   LMCACHE_HEARTBEAT,  LMCACHE_DEREGISTER,  LMCACHE_OPERATIONS,
    LMCACHE_SYNC_START, LMCACHE_SYNC_BATCH, LMCACHE_SYNC_WANTED,
};

static size_t position_of(enum lmcache_kind kind)
{
    size_t position = 0;
    while (position < COUNT_OF(kinds) && kinds[position] != kind)
        position++;
    return position;
}

bool lmcache_is_relayed(enum lmcache_kind kind)
{
    return position_of(kind) < COUNT_OF(kinds);
}

static void write_name(msgpack_packer *packer, struct slice name)
{
    if (name.data)
        pack_slice(packer, name);
    else
        msgpack_pack_nil(packer);
}

static void write_operations(msgpack_packer *packer, const struct lmcache_message *message,
                             uint64_t first_sequence)
{
    msgpack_pack_array(packer, message->count * 2);
    for (size_t i = 0; i < message->count; i++) {
        struct lmcache_operation operation = lmcache_operation_at(message, i);
        uint64_t lead = operation.numbered ? operation.sequence - first_sequence - i : 0;
        msgpack_pack_uint64(packer, operation.key);
        msgpack_pack_int64(packer, (int64_t)(lead << LMCACHE_NOTE_BITS |
                                             (operation.numbered ? LMCACHE_NOTE_NUMBERED : 0) |
                                             (operation.admits ? LMCACHE_NOTE_ADMITS : 0)));
    }
}

void lmcache_relay_write(const struct lmcache_message *message, struct buffer *out)
{
    bool has_operations = message->kind == LMCACHE_OPERATIONS && message->count > 0;
    uint64_t batch = has_operations ? lmcache_operation_at(message, 0).sequence : message->batch;

    msgpack_packer packer = pack_into(out);
    msgpack_pack_array(&packer, FIELD_COUNT);
    msgpack_pack_uint64(&packer, position_of(message->kind));
    write_name(&packer, message->instance);
    msgpack_pack_uint64(&packer, message->rank);
    write_name(&packer, message->ip);
    write_name(&packer, message->peer_url);
    msgpack_pack_uint32(&packer, message->tier);
    write_name(&packer, message->sync_id);
    msgpack_pack_uint64(&packer, batch);
    msgpack_pack_uint32(&packer, message->takes_commands);
    if (has_operations) {
        write_operations(&packer, message, batch);
        return;
    }
    msgpack_pack_array(&packer, message->count);
    for (size_t i = 0; i < message->count; i++)
        msgpack_pack_uint64(&packer, lmcache_key_at(message, i));
}

static bool read_name(const msgpack_object *value, enum field field, struct slice *name)
{
    *name = unpack_string(unpack_item(value, field));
    return unpack_is_missing(unpack_item(value, field)) || lmcache_is_name(*name);
}

static bool read_items(const msgpack_object *items, struct lmcache_message *message)
{
    uint64_t bits;
    for (size_t i = 0; i < unpack_count(items); i++) {
        if (!unpack_bits(unpack_item(items, i), &bits))
            return false;
    }
    message->items = items;
    message->count = unpack_count(items) / (message->kind == LMCACHE_OPERATIONS ? 2 : 1);
    return unpack_is(items, MSGPACK_OBJECT_ARRAY);
}

bool lmcache_relay_read(const msgpack_object *value, struct lmcache_message *message)
{
    uint64_t position;
    uint64_t tier;
    uint64_t takes_commands;
    if (!unpack_unsigned(unpack_item(value, FIELD_KIND), &position) ||
        !unpack_unsigned(unpack_item(value, FIELD_TIER), &tier) ||
        !unpack_unsigned(unpack_item(value, FIELD_TAKES_COMMANDS), &takes_commands) ||
        position >= COUNT_OF(kinds) || tier > LMCACHE_TIER_COUNT)
        return false;

    *message = (struct lmcache_message){
        .kind = kinds[position],
        .tier = (enum lmcache_tier)tier,
        .takes_commands = takes_commands != 0,
        .is_relayed = true,
    };
    return read_name(value, FIELD_INSTANCE, &message->instance) && message->instance.data &&
           unpack_unsigned(unpack_item(value, FIELD_RANK), &message->rank) &&
           read_name(value, FIELD_IP, &message->ip) &&
           read_name(value, FIELD_PEER_URL, &message->peer_url) &&
           read_name(value, FIELD_SYNC_ID, &message->sync_id) &&
           unpack_unsigned(unpack_item(value, FIELD_BATCH), &message->batch) &&
           read_items(unpack_item(value, FIELD_ITEMS), message);
}
