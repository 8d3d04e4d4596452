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

/* How many of these events have data. Engines send one for each token, or for each step. */
uint32_t events_count(struct slice events);

/* Whether any of these events is more than a comment, or word that the request was accepted. */
bool events_carry_output(struct slice events);
