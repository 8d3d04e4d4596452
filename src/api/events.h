/*
 * Cuts a stream of server-sent events after its last whole event. A client that only ever gets
 * whole events can be sent an error event at any moment, and will understand it.
 */
#pragma once

#include "base/buffer.h"

#define EVENT_HELD_BYTES_MAX MIB

/* Starts as all zeros. */
struct event_framer {
    struct buffer held;
    uint32_t recent; /* The last three bytes seen. */
    bool mid_event;  /* An event outgrew the bound, and its start has been let through. */
};

/*
 * Returns what may go to the client now: all of it if `last`. That borrows `piece` or else
 * `joined`, which starts empty and which the caller frees. Absent means out of memory.
 */
struct slice event_framer_take(struct event_framer *framer, struct slice piece, bool last,
                               struct buffer *joined);

static inline bool event_framer_is_midway(const struct event_framer *framer)
{
    return framer->held.length > 0 || framer->mid_event;
}

void event_framer_free(struct event_framer *framer);

enum event_kind {
    EVENT_COMMENT,  /* Comments and blank lines only. */
    EVENT_PREAMBLE, /* Word that the request was accepted, or an event without data. */
    EVENT_OUTPUT,
    EVENT_CLOSING, /* Output that ends the reply, at which the official clients hang up. */
    EVENT_ERROR,
};

/* Its slices borrow the stream's text. */
struct event {
    enum event_kind kind;
    struct slice text; /* The whole event, with the blank line that ends it. */
    struct slice name;
    struct slice data; /* The first data line; absent if there is none. */
};

/* Takes the next event from text that holds whole events. False means that none is left. */
bool event_take(struct slice *events, struct event *event);

/* What a run of whole events holds. */
struct event_summary {
    uint32_t outputs; /* Engines send one for each token, or for each step. */
    bool has_closing;
    struct slice error; /* The data of the first error event; absent if there is none. */
};

struct event_summary events_summarise(struct slice events);
