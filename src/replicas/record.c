#include "replicas/record.h"

#include "key/builder.h"
#include "wire/pack.h"

/* Low enough that the sum over all replicas cannot overflow. */
#define REQUESTS_MAX (UINT64_C(1) << 24)
#define TOKENS_MAX (UINT64_C(1) << 48)

#define FIELD(name, maximum)                   \
    {                                          \
        offsetof(struct record, name), maximum \
    }
#define HASH(name) FIELD(name, UINT64_MAX)
#define AGE FIELD(age_ms, UINT32_MAX)

static const struct layout {
    const char *name;
    size_t count;
    struct field {
        size_t offset;
        uint64_t maximum;
    } fields[5];
} layouts[RECORD_KIND_COUNT] = {
    [RECORD_PLACEMENT] = {"placement", 4, {HASH(target), AGE, HASH(process), HASH(scope)}},
    [RECORD_LOAD] = {"load",
                     5,
                     {HASH(target), FIELD(in_flight, REQUESTS_MAX), FIELD(prefilling, REQUESTS_MAX),
                      FIELD(backlog_tokens, TOKENS_MAX), FIELD(context_tokens, TOKENS_MAX)}},
    [RECORD_BRANCH] = {"branch", 2, {HASH(branch), FIELD(in_flight, REQUESTS_MAX)}},
    [RECORD_CENSUS] = {"census"},
    [RECORD_RESTART] = {"restart", 2, {HASH(target), AGE}},
    [RECORD_ARRIVAL] = {"arrival", 2, {HASH(target), AGE}},
    [RECORD_FAREWELL] = {"farewell"},
    [RECORD_LMCACHE] = {"lmcache"},
    [RECORD_END] = {"end", 3, {HASH(target), AGE, HASH(prompt)}},
    [RECORD_LINE] = {"line", 2, {HASH(model), FIELD(held, REQUESTS_MAX)}},
};

const char *record_kind_name(enum record_kind kind)
{
    return layouts[kind].name;
}

static void write_blocks(msgpack_packer *packer, const struct record *record)
{
    const struct routing_key key = {.blocks = (struct key_block *)record->blocks};
    uint32_t before = 0;
    for (uint32_t i = 0; i < record->block_count; i++) {
        uint32_t tokens = routing_key_tokens(&key, i + 1, record->tokens_per_byte);
        msgpack_pack_uint64(packer, record->blocks[i].hash);
        msgpack_pack_uint32(packer, tokens - before);
        before = tokens;
    }
}

void batch_add(struct batch_writer *writer, const struct record *record)
{
    const struct layout *layout = &layouts[record->kind];
    msgpack_packer packer = pack_into(&writer->records);
    msgpack_pack_array(&packer, 1 + layout->count + (size_t)record->block_count * 2 +
                                    (record->kind == RECORD_LMCACHE));
    msgpack_pack_uint32(&packer, record->kind);
    for (const struct field *field = layout->fields; field < layout->fields + layout->count;
         field++) {
        uint64_t value;
        memcpy(&value, (const char *)record + field->offset, sizeof value);
        msgpack_pack_uint64(&packer, MIN(value, field->maximum));
    }
    write_blocks(&packer, record);
    buffer_append(&writer->records, record->packed_message);
    writer->count++;
}

void batch_finish(struct batch_writer *writer, struct batch_head head, struct buffer *out)
{
    buffer_clear(out);
    msgpack_packer packer = pack_into(out);
    msgpack_pack_array(&packer, 5);
    msgpack_pack_uint32(&packer, BATCH_FORMAT_VERSION);
    msgpack_pack_uint64(&packer, head.key_scheme);
    msgpack_pack_uint64(&packer, head.replica);
    msgpack_pack_uint64(&packer, head.seed_mark);
    msgpack_pack_array(&packer, writer->count);
    buffer_append(out, buffer_slice(&writer->records));

    out->failed |= writer->records.failed;
    buffer_clear(&writer->records);
    writer->count = 0;
}

const char *batch_open(struct batch_reader *reader, struct slice bytes)
{
    const msgpack_object *batch = unpack(&reader->unpacked, bytes);
    uint64_t version;
    reader->count = 0;
    if (!unpack_unsigned(unpack_item(batch, 0), &version))
        return "unreadable";
    if (version != BATCH_FORMAT_VERSION)
        return "other_version";

    reader->records = unpack_item(batch, 4);
    if (!unpack_unsigned(unpack_item(batch, 1), &reader->head.key_scheme) ||
        !unpack_unsigned(unpack_item(batch, 2), &reader->head.replica) ||
        !unpack_unsigned(unpack_item(batch, 3), &reader->head.seed_mark) ||
        !unpack_is(reader->records, MSGPACK_OBJECT_ARRAY))
        return "unreadable";
    reader->count = unpack_count(reader->records);
    return NULL;
}

static bool read_blocks(struct buffer *blocks, const msgpack_object *items, size_t first,
                        struct record *record)
{
    size_t left = unpack_count(items) - first;
    if (left % 2 != 0 || left / 2 > KEY_BLOCKS_MAX)
        return false;

    buffer_clear(blocks);
    struct key_block block = {0};
    for (size_t i = first; i < first + left; i += 2) {
        uint64_t tokens;
        if (!unpack_unsigned(unpack_item(items, i), &block.hash) ||
            !unpack_unsigned(unpack_item(items, i + 1), &tokens) ||
            tokens > INT32_MAX - block.fixed_tokens)
            return false;
        block.fixed_tokens += (uint32_t)tokens;
        BUFFER_PUSH(blocks, block);
    }
    record->blocks = (const void *)blocks->data;
    record->block_count = (uint32_t)(left / 2);
    return !blocks->failed;
}

const char *batch_read(struct batch_reader *reader, size_t index, struct record *record)
{
    const msgpack_object *items = unpack_item(reader->records, index);
    uint64_t kind;
    if (!unpack_unsigned(unpack_item(items, 0), &kind))
        return "unreadable";
    if (kind >= RECORD_KIND_COUNT)
        return "other_version";

    const struct layout *layout = &layouts[kind];
    *record = (struct record){.kind = (enum record_kind)kind};
    for (size_t i = 0; i < layout->count; i++) {
        uint64_t value;
        if (!unpack_unsigned(unpack_item(items, 1 + i), &value) ||
            value > layout->fields[i].maximum)
            return "unreadable";
        memcpy((char *)record + layout->fields[i].offset, &value, sizeof value);
    }

    if (kind == RECORD_LMCACHE)
        record->message = unpack_item(items, 1);
    if (kind == RECORD_PLACEMENT && !read_blocks(&reader->blocks, items, 1 + layout->count, record))
        return "unreadable";
    return NULL;
}

void batch_reader_free(struct batch_reader *reader)
{
    unpacked_free(&reader->unpacked);
    buffer_free(&reader->blocks);
}
