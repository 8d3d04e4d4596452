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

static bool is_among(struct slice name, const char *const *names)
{
    for (; *names; names++) {
        if (slice_is(name, *names))
            return true;
    }
    return false;
}

static enum event_kind kind_by_name(struct slice name)
{
    static const char *const errors[] = {"error", "response.failed", NULL};
    static const char *const preambles[] = {"response.created",
                                            "response.queued",
                                            "response.in_progress",
                                            "message_start",
                                            "ping",
                                            NULL};
    static const char *const closings[] = {"message_stop", "response.completed",
                                           "response.incomplete", NULL};
    if (is_among(name, errors))
        return EVENT_ERROR;
    if (is_among(name, preambles))
        return EVENT_PREAMBLE;
    return is_among(name, closings) ? EVENT_CLOSING : EVENT_OUTPUT;
}

/* Skips white space and then that text, and says whether the text was there. */
FOLDED bool skip_token(struct slice *rest, const char *token)
{
    while (rest->length > 0 && is_white_space(rest->data[0]))
        *rest = slice_after(*rest, 1);
    return slice_skip(rest, token);
}

/* Engines say in an event's first member what kind it is, so no token's event has to be parsed. */
static enum event_kind kind_by_data(struct slice data)
{
    if (!skip_token(&data, "{"))
        return slice_is(data, "[DONE]") ? EVENT_CLOSING : EVENT_OUTPUT;
    if (skip_token(&data, "\"error\"") && skip_token(&data, ":"))
        return skip_token(&data, "null") ? EVENT_OUTPUT : EVENT_ERROR;

    bool is_typed = skip_token(&data, "\"type\"") || skip_token(&data, "\"object\"");
    if (is_typed && skip_token(&data, ":") && skip_token(&data, "\""))
        return kind_by_name(slice_cut(&data, '"'));
    return EVENT_OUTPUT;
}

/* A line ends with LF, CR or CR LF. */
static struct slice take_line(struct slice *text)
{
    struct slice rest = *text;
    struct slice line = slice_cut(&rest, '\n');
    const char *carriage_return = memchr(line.data, '\r', line.length);
    if (carriage_return && carriage_return + 1 < slice_end(line))
        rest = slice_between(carriage_return + 1, slice_end(*text));
    *text = rest.data ? rest : slice_after(*text, text->length);
    return carriage_return ? slice_between(line.data, carriage_return) : line;
}

bool event_take(struct slice *events, struct event *event)
{
    if (events->length == 0)
        return false;

    const char *start = events->data;
    *event = (struct event){EVENT_COMMENT};
    for (struct slice line; events->length > 0 && (line = take_line(events)).length > 0;) {
        if (line.data[0] != ':')
            event->kind = EVENT_PREAMBLE;
        if (slice_skip(&line, "data:")) {
            if (!event->data.data)
                event->data = slice_trim(line);
        } else if (slice_skip(&line, "event:")) {
            event->name = slice_trim(line);
        } else if (slice_skip(&line, "error:")) { /* As older versions of llama.cpp write it. */
            event->name = SLICE("error");
            event->data = slice_trim(line);
        }
    }

    event->text = slice_between(start, events->data);
    if (event->data.data) {
        event->kind = event->name.data ? kind_by_name(event->name) : EVENT_OUTPUT;
        if (event->kind == EVENT_OUTPUT)
            event->kind = kind_by_data(event->data);
    }
    return true;
}

struct event_summary events_summarise(struct slice events)
{
    struct event_summary summary = {0};
    for (struct event event; event_take(&events, &event);) {
        summary.outputs += event.kind == EVENT_OUTPUT;
        summary.has_closing |= event.kind == EVENT_CLOSING;
        if (event.kind == EVENT_ERROR && !summary.error.data)
            summary.error = event.data;
    }
    return summary;
}

void event_framer_free(struct event_framer *framer)
{
    buffer_free(&framer->held);
}
