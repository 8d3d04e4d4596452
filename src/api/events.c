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

struct slice event_framer_take(struct event_framer *framer, struct slice piece, bool last,
                               struct buffer *joined)
{
    size_t length = piece.length;
    while (length > 0 && !last && !ends_event(framer, piece, length))
        length--;

    if (length > 0) {
        framer->mid_event = false;
    } else if (framer->mid_event || framer->held.length + piece.length > EVENT_HELD_BYTES_MAX) {
        framer->mid_event = true;
        length = piece.length;
    }
    for (size_t i = piece.length - MIN(piece.length, 3); i < piece.length; i++)
        framer->recent = framer->recent << 8 | (unsigned char)piece.data[i];

    struct slice ready = length > 0 ? slice_first(piece, length) : SLICE("");
    if (framer->held.length > 0 && (length > 0 || last)) {
        *joined = framer->held;
        framer->held = (struct buffer){0};
        buffer_append(joined, ready);
        ready = buffer_slice(joined);
    }
    buffer_append(&framer->held, slice_after(piece, length));
    return joined->failed || framer->held.failed ? NO_SLICE : ready;
}

uint32_t events_count(struct slice events)
{
    uint32_t count = 0;
    while (events.length > 0)
        count += slice_starts_with(slice_cut(&events, '\n'), "data:");
    return count;
}

bool events_carry_output(struct slice events)
{
    static const char *const preambles[] = {"response.created", "response.queued",
                                            "response.in_progress", "ping"};
    bool is_preamble = false;
    while (events.length > 0) {
        struct slice line = slice_trim(slice_cut(&events, '\n'));
        if (line.length == 0) {
            is_preamble = false;
        } else if (slice_skip(&line, "event:")) {
            for (size_t i = 0; i < COUNT_OF(preambles); i++)
                is_preamble |= slice_is(slice_trim(line), preambles[i]);
        } else if (line.data[0] != ':' && !is_preamble) {
            return true;
        }
    }
    return false;
}

void event_framer_free(struct event_framer *framer)
{
    buffer_free(&framer->held);
}
