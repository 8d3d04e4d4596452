/*
 * Reading MessagePack from peers that are not trusted. Every reader takes NULL for a value that is
 * absent, so that look-ups can be chained and checked once.
 */
#pragma once

#include "base/slice.h"

#include <msgpack.h>

/* Each value of a message takes 24 bytes once unpacked. */
enum {
    UNPACK_VALUES_MAX = 4 << 20
};

/* All zeros is ready for use. */
struct unpacked {
    msgpack_unpacked tree;
};

/*
 * NULL unless `bytes` is exactly one value, nested at most 32 deep. The result borrows `bytes`,
 * and lasts until `unpacked` is used again or freed.
 */
const msgpack_object *unpack(struct unpacked *unpacked, struct slice bytes);
void unpacked_free(struct unpacked *unpacked);

/* The value under a map's string key. The last duplicate wins, as it does in Python. */
const msgpack_object *unpack_field(const msgpack_object *map, const char *key);

/* For anything but an array, these give zero and NULL. */
size_t unpack_count(const msgpack_object *array);
const msgpack_object *unpack_item(const msgpack_object *array, size_t index);

static inline bool unpack_is(const msgpack_object *value, msgpack_object_type type)
{
    return value && value->type == type;
}

/* Absent or nil. */
static inline bool unpack_is_missing(const msgpack_object *value)
{
    return !value || value->type == MSGPACK_OBJECT_NIL;
}

/* Absent, if the value is of another type. */
struct slice unpack_string(const msgpack_object *value);
struct slice unpack_binary(const msgpack_object *value);

/* An integer that is not negative. */
bool unpack_unsigned(const msgpack_object *value, uint64_t *number);

/* An integer of either sign, as its two's-complement pattern. */
bool unpack_bits(const msgpack_object *value, uint64_t *bits);
