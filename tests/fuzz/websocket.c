/*
 * WebSocket frames. The input is one direction of a socket.
 *
 * These must hold. Frames end where a separate parser says, whatever the cuts. The router's close
 * frames read back.
 */
#include "support.h"

#include "http/websocket_frames.h"

/* Notes where each whole frame ends and, after a close frame, its code. */
static struct buffer follow(struct slice bytes, enum cutting cutting)
{
    struct buffer notes = {0};
    struct frame_reader reader = {0};
    struct cutter cutter = cutter_open(bytes, cutting);
    size_t offset = 0;
    for (struct slice piece; !reader.has_closed && cutter_next(&cutter, &piece);) {
        for (offset += piece.length; piece.length > 0 && !reader.has_closed;) {
            frame_reader_take(&reader, &piece);
            if (reader.position == 0)
                buffer_printf(&notes, "%zu ", offset - piece.length);
        }
    }
    if (reader.has_closed)
        buffer_printf(&notes, "closed %u", (unsigned)reader.close_code);
    cutter_close(&cutter);
    return notes;
}

/* Makes the same notes from the whole input, and shares no code with the reader. */
static struct buffer parse(const uint8_t *data, size_t size)
{
    struct buffer notes = {0};
    for (size_t at = 0; size - at >= 2;) {
        bool is_close = (data[at] & 15) == 8;
        size_t mask_bytes = data[at + 1] >= 128 ? 4 : 0;
        uint64_t length = data[at + 1] & 127;
        size_t length_bytes = length < 126 ? 0 : 2 + 6 * (length - 126);
        at += 2;
        if (size - at < length_bytes + mask_bytes)
            break;
        for (size_t i = 0; i < length_bytes; i++)
            length = (i == 0 ? 0 : length * 256) + data[at++];
        const uint8_t *mask = mask_bytes ? data + at : (const uint8_t[2]){0};
        at += mask_bytes;
        if (size - at < length)
            break;

        buffer_printf(&notes, "%zu ", at + (size_t)length);
        if (is_close) {
            int code = length < 2 ? 0 : (data[at] ^ mask[0]) * 256 + (data[at + 1] ^ mask[1]);
            buffer_printf(&notes, "closed %d", code);
            break;
        }
        at += length;
    }
    return notes;
}

static void check_close(struct slice text, const unsigned char *mask)
{
    char reason[200] = {0};
    memcpy(reason, text.data, MIN(text.length, sizeof reason - 1));
    struct buffer frame = {0};
    frame_write_close(&frame, WEBSOCKET_TRY_LATER, reason, mask);

    struct frame_reader reader = {0};
    struct slice rest = buffer_slice(&frame);
    frame_reader_take(&reader, &rest);
    INVARIANT(rest.length == 0 && reader.has_closed && reader.close_code == WEBSOCKET_TRY_LATER);
    buffer_free(&frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice bytes = {(const char *)data, size};
    struct buffer expected = parse(data, size);
    for (enum cutting cutting = CUT_NOWHERE; cutting < CUTTING_COUNT; cutting++) {
        struct buffer notes = follow(bytes, cutting);
        INVARIANT(buffers_equal(&notes, &expected));
        buffer_free(&notes);
    }
    buffer_free(&expected);

    if (size >= 4) {
        check_close(bytes, NULL);
        check_close(bytes, data);
    }
    return 0;
}
