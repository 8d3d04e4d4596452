/* The layout of a frame is in RFC 6455, section 5.2. */
#include "http/websocket_frames.h"

enum {
    FINAL_BIT = 0x80,
    OPCODE_BITS = 0x0f,
    OPCODE_CONTINUATION = 0x0,
    OPCODE_TEXT = 0x1,
    OPCODE_CLOSE = 0x8, /* This and those above it are control frames. */

    MASK_BIT = 0x80,
    LENGTH_BITS = 0x7f,
    LENGTH_IN_TWO_BYTES = 126,
    LENGTH_IN_EIGHT_BYTES = 127,

    FIXED_BYTES = 2,
    MASK_BYTES = 4,
    CODE_BYTES = 2,
    CONTROL_PAYLOAD_BYTES_MAX = 125,
};

static size_t extended_length_bytes(const unsigned char *header)
{
    unsigned length = header[1] & LENGTH_BITS;
    if (length == LENGTH_IN_EIGHT_BYTES)
        return 8;
    return length == LENGTH_IN_TWO_BYTES ? 2 : 0;
}

static size_t header_bytes(const unsigned char *header)
{
    return FIXED_BYTES + extended_length_bytes(header) + (header[1] & MASK_BIT ? MASK_BYTES : 0);
}

static uint64_t payload_bytes(const unsigned char *header)
{
    size_t count = extended_length_bytes(header);
    uint64_t length = count == 0 ? header[1] & LENGTH_BITS : 0;
    for (size_t i = 0; i < count; i++)
        length = length << 8 | header[FIXED_BYTES + i];
    return MIN(length, (uint64_t)INT64_MAX);
}

/* The least size that the frame can have, by what has been seen of it. */
static uint64_t known_bytes(const struct frame_reader *reader)
{
    if (reader->position < FIXED_BYTES)
        return FIXED_BYTES;
    size_t header = header_bytes(reader->start);
    return reader->position < header ? header : header + payload_bytes(reader->start);
}

static uint16_t read_close_code(const unsigned char *frame)
{
    if (payload_bytes(frame) < CODE_BYTES)
        return 0;
    const unsigned char *payload = frame + header_bytes(frame);
    unsigned code = (unsigned)payload[0] << 8 | payload[1];
    if (frame[1] & MASK_BIT)
        code ^= (unsigned)payload[-MASK_BYTES] << 8 | payload[1 - MASK_BYTES];
    return (uint16_t)code;
}

/* Returns the part of the payload that it has taken. */
static struct slice take_frame_bytes(struct frame_reader *reader, struct slice *rest)
{
    struct slice payload = NO_SLICE;
    while (reader->position < known_bytes(reader) && rest->length > 0) {
        size_t length = MIN(rest->length, known_bytes(reader) - reader->position);
        if (reader->position >= FIXED_BYTES && reader->position >= header_bytes(reader->start))
            payload = slice_first(*rest, length);
        if (reader->position < sizeof reader->start)
            memcpy(reader->start + reader->position, rest->data,
                   MIN(length, sizeof reader->start - reader->position));
        reader->position += length;
        *rest = slice_after(*rest, length);
    }
    return payload;
}

struct frame_text frame_reader_take(struct frame_reader *reader, struct slice *rest)
{
    struct slice payload = take_frame_bytes(reader, rest);
    if (reader->position < FIXED_BYTES)
        return (struct frame_text){0};

    unsigned opcode = reader->start[0] & OPCODE_BITS;
    bool has_ended = reader->position == known_bytes(reader);
    if (has_ended)
        reader->position = 0;
    if (has_ended && opcode == OPCODE_CLOSE) {
        reader->has_closed = true;
        reader->close_code = read_close_code(reader->start);
    }

    if (opcode != OPCODE_CONTINUATION && opcode < OPCODE_CLOSE)
        reader->is_in_text = opcode == OPCODE_TEXT;
    if (opcode >= OPCODE_CLOSE || !reader->is_in_text)
        return (struct frame_text){0};
    return (struct frame_text){payload, has_ended && reader->start[0] & FINAL_BIT};
}

void frame_write_close(struct buffer *out, enum websocket_code code, const char *reason,
                       const unsigned char mask[4])
{
    unsigned char payload[CONTROL_PAYLOAD_BYTES_MAX] = {(unsigned char)(code >> 8),
                                                        (unsigned char)code};
    size_t length = CODE_BYTES + strnlen(reason, sizeof payload - CODE_BYTES);
    memcpy(payload + CODE_BYTES, reason, length - CODE_BYTES);

    buffer_append_byte(out, (char)(FINAL_BIT | OPCODE_CLOSE));
    buffer_append_byte(out, (char)(length | (mask ? MASK_BIT : 0)));
    if (mask)
        buffer_append(out, (struct slice){(const char *)mask, MASK_BYTES});
    for (size_t i = 0; i < length; i++)
        buffer_append_byte(out, (char)(payload[i] ^ (mask ? mask[i % MASK_BYTES] : 0)));
}
