/*
 * msgpack-c allocates an array as soon as it has read the length, so five bytes can ask it for
 * 100 GB. A first pass, which allocates nothing, checks that all that is declared is there.
 */
#include "wire/unpack.h"

/* What follows a value's first byte: a length, fixed bytes, then what the length counts. */
struct layout {
    uint8_t length_bytes;
    uint8_t fixed_bytes;
    uint8_t values_each; /* Zero if the length counts bytes. */
    uint8_t length;      /* Where the first byte holds it. */
};

static struct layout layout_of(uint8_t first)
{
    /* clang-format off */
    static const struct layout from_c0[32] = {
        {0}, {0}, {0}, {0},                      /* nil, unused, false, true */
        {1}, {2}, {4},                           /* bin */
        {1, 1}, {2, 1}, {4, 1},                  /* ext */
        {0, 4}, {0, 8},                          /* float */
        {0, 1}, {0, 2}, {0, 4}, {0, 8},          /* uint */
        {0, 1}, {0, 2}, {0, 4}, {0, 8},          /* int */
        {0, 2}, {0, 3}, {0, 5}, {0, 9}, {0, 17}, /* fixext */
        {1}, {2}, {4},                           /* str */
        {2, 0, 1}, {4, 0, 1},                    /* array */
        {2, 0, 2}, {4, 0, 2},                    /* map */
    };
    /* clang-format on */

    if (first < 0x80 || first >= 0xe0)
        return (struct layout){0};
    if (first < 0xa0)
        return (struct layout){.values_each = first < 0x90 ? 2 : 1, .length = first & 0x0f};
    if (first < 0xc0)
        return (struct layout){.length = first & 0x1f};
    return from_c0[first - 0xc0];
}

static bool is_one_whole_value(struct slice bytes)
{
    const uint8_t *data = (const uint8_t *)bytes.data;
    uint64_t offset = 0;
    uint64_t declared = 1;

    for (uint64_t seen = 0; seen < declared; seen++) {
        if (offset >= bytes.length || declared > UNPACK_VALUES_MAX)
            return false;
        struct layout layout = layout_of(data[offset++]);
        if (layout.length_bytes > bytes.length - offset)
            return false;

        uint64_t length = layout.length;
        for (int i = 0; i < layout.length_bytes; i++)
            length = length << 8 | data[offset++];
        declared += length * layout.values_each;
        offset += layout.fixed_bytes + (layout.values_each ? 0 : length);
    }
    return offset == bytes.length;
}

const msgpack_object *unpack(struct unpacked *unpacked, struct slice bytes)
{
    if (!is_one_whole_value(bytes))
        return NULL;
    msgpack_unpack_return result =
        msgpack_unpack_next(&unpacked->tree, bytes.data, bytes.length, NULL);
    return result == MSGPACK_UNPACK_SUCCESS ? &unpacked->tree.data : NULL;
}

void unpacked_free(struct unpacked *unpacked)
{
    msgpack_unpacked_destroy(&unpacked->tree);
}

const msgpack_object *unpack_field(const msgpack_object *map, const char *key)
{
    if (!unpack_is(map, MSGPACK_OBJECT_MAP))
        return NULL;

    struct slice wanted = slice_of(key);
    for (size_t i = map->via.map.size; i-- > 0;) {
        struct slice name = unpack_string(&map->via.map.ptr[i].key);
        if (name.data && slice_equal(name, wanted))
            return &map->via.map.ptr[i].val;
    }
    return NULL;
}

size_t unpack_count(const msgpack_object *array)
{
    return unpack_is(array, MSGPACK_OBJECT_ARRAY) ? array->via.array.size : 0;
}

const msgpack_object *unpack_item(const msgpack_object *array, size_t index)
{
    return index < unpack_count(array) ? &array->via.array.ptr[index] : NULL;
}

struct slice unpack_string(const msgpack_object *value)
{
    if (!unpack_is(value, MSGPACK_OBJECT_STR))
        return NO_SLICE;
    return value->via.str.size ? (struct slice){value->via.str.ptr, value->via.str.size}
                               : SLICE("");
}

struct slice unpack_binary(const msgpack_object *value)
{
    if (!unpack_is(value, MSGPACK_OBJECT_BIN))
        return NO_SLICE;
    return value->via.bin.size ? (struct slice){value->via.bin.ptr, value->via.bin.size}
                               : SLICE("");
}

bool unpack_unsigned(const msgpack_object *value, uint64_t *number)
{
    return unpack_is(value, MSGPACK_OBJECT_POSITIVE_INTEGER) && unpack_bits(value, number);
}

bool unpack_bits(const msgpack_object *value, uint64_t *bits)
{
    if (!unpack_is(value, MSGPACK_OBJECT_POSITIVE_INTEGER) &&
        !unpack_is(value, MSGPACK_OBJECT_NEGATIVE_INTEGER))
        return false;
    *bits = value->via.u64;
    return true;
}
