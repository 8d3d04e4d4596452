#include "base/protobuf.h"

#include "base/json_index.h"

#include <endian.h>

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,
};

enum {
    VARINT_BYTES_MAX = 10
};

static struct slice encode_varint(uint64_t value, char storage[VARINT_BYTES_MAX])
{
    size_t length = 0;
    for (; value > 0x7f; value >>= 7)
        storage[length++] = (char)(value | 0x80);
    storage[length++] = (char)value;
    return (struct slice){storage, length};
}

static void append_varint(struct buffer *out, uint64_t value)
{
    char storage[VARINT_BYTES_MAX];
    buffer_append(out, encode_varint(value, storage));
}

void protobuf_write_varint(struct buffer *out, unsigned field, uint64_t value)
{
    append_varint(out, field << 3 | WIRE_VARINT);
    append_varint(out, value);
}

void protobuf_write_fixed32(struct buffer *out, unsigned field, uint32_t value)
{
    append_varint(out, field << 3 | WIRE_FIXED32);
    value = htole32(value);
    BUFFER_PUSH(out, value);
}

void protobuf_write_fixed64(struct buffer *out, unsigned field, uint64_t value)
{
    append_varint(out, field << 3 | WIRE_FIXED64);
    value = htole64(value);
    BUFFER_PUSH(out, value);
}

void protobuf_write_bytes(struct buffer *out, unsigned field, struct slice bytes)
{
    append_varint(out, field << 3 | WIRE_BYTES);
    append_varint(out, bytes.length);
    buffer_append(out, bytes);
}

void protobuf_write_string(struct buffer *out, unsigned field, struct slice text)
{
    if (utf8_is_valid(text.data, text.length)) {
        protobuf_write_bytes(out, field, text);
        return;
    }

    size_t opened = protobuf_open(out, field);
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte > 0x7f)
            buffer_append_byte(out, (char)(0xc0 | byte >> 6));
        buffer_append_byte(out, (char)(byte > 0x7f ? byte & 0xbf : byte));
    }
    protobuf_close(out, opened);
}

/* One byte is left for the length, and content that needs more is moved along. */
size_t protobuf_open(struct buffer *out, unsigned field)
{
    append_varint(out, field << 3 | WIRE_BYTES);
    buffer_append_byte(out, 0);
    return out->length;
}

void protobuf_close(struct buffer *out, size_t opened)
{
    char storage[VARINT_BYTES_MAX];
    size_t content_bytes = out->length - opened;
    struct slice length = encode_varint(content_bytes, storage);
    buffer_append(out, slice_after(length, 1));
    if (out->failed)
        return;

    if (length.length > 1)
        memmove(out->data + opened + length.length - 1, out->data + opened, content_bytes);
    memcpy(out->data + opened - 1, length.data, length.length);
}

static bool take_varint(struct slice *rest, uint64_t *value)
{
    *value = 0;
    for (unsigned shift = 0; shift < 64 && rest->length > 0; shift += 7) {
        unsigned char byte = (unsigned char)rest->data[0];
        *rest = slice_after(*rest, 1);
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte <= 0x7f)
            return true;
    }
    return false;
}

/* The field's content as it is encoded. */
static struct slice find(struct slice rest, uint64_t wanted_tag)
{
    uint64_t tag;
    while (take_varint(&rest, &tag)) {
        uint64_t type = tag & 7;
        uint64_t length = type == WIRE_FIXED64 ? 8 : 4;
        struct slice after = rest;
        if (type == WIRE_VARINT && take_varint(&after, &length))
            length = rest.length - after.length;
        else if (type == WIRE_BYTES && take_varint(&after, &length))
            rest = after;
        else if (type != WIRE_FIXED64 && type != WIRE_FIXED32)
            break;

        if (length > rest.length)
            break;
        if (tag == wanted_tag)
            return slice_first(rest, length);
        rest = slice_after(rest, length);
    }
    return NO_SLICE;
}

struct slice protobuf_find_bytes(struct slice message, unsigned field)
{
    return find(message, field << 3 | WIRE_BYTES);
}

uint64_t protobuf_find_varint(struct slice message, unsigned field)
{
    struct slice encoded = find(message, field << 3 | WIRE_VARINT);
    uint64_t value;
    return take_varint(&encoded, &value) ? value : 0;
}
