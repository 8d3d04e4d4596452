#include "api/events.h"

/* The byte `back` places before `position`, reaching into earlier pieces if need be. */
static char byte_before(const struct event_framer *framer, struct slice piece, size_t position,
                        size_t back)
{
    if (back <= position)
        return piece.data[position - back];
    return (char)(framer->recent >> 8 * (back - position - 1));
}

/* An event ends with two line ends in a row, each of which is LF, CR or CR LF. */
static bool ends_event(const struct event_framer *framer, struct slice piece, size_t position)
{
    char last = piece.data[position - 1];
    if (last != '\n' && last != '\r')
        return false;
    bool crlf = last == '\n' && byte_before(framer, piece, position, 2) == '\r';
    char before = byte_before(framer, piece, position, crlf ? 3 : 2);
    return before == '\n' || before == '\r';
}

struct event_cut event_framer_cut(struct event_framer *framer, struct slice piece)
{
    size_t length = piece.length;
    while (length > 0 && !ends_event(framer, piece, length))
        length--;

    if (length > 0) {
        framer->mid_event = false;
    } else if (framer->mid_event || framer->held.length + piece.length > EVENT_HELD_BYTES_MAX) {
        framer->mid_event = true;
        length = piece.length;
    }
    for (size_t i = piece.length - MIN(piece.length, 3); i < piece.length; i++)
        framer->recent = framer->recent << 8 | (unsigned char)piece.data[i];

    struct event_cut cut = {.rest = slice_after(piece, length)};
    if (length > 0) {
        cut.ready[0] = buffer_slice(&framer->held);
        cut.ready[1] = slice_first(piece, length);
    }
    return cut;
}

bool event_framer_hold(struct event_framer *framer, const struct event_cut *cut)
{
    if (cut->ready[0].length > 0)
        buffer_free(&framer->held);
    buffer_append(&framer->held, cut->rest);
    return !framer->held.failed;
}

void event_framer_free(struct event_framer *framer)
{
    buffer_free(&framer->held);
}
