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

/* What may go to the client now, in order; and what event_framer_hold is to be given after. */
struct event_cut {
    struct slice ready[2];
    struct slice rest;
};

struct event_cut event_framer_cut(struct event_framer *framer, struct slice piece);

/* Call once `cut.ready` has been sent. False means out of memory. */
bool event_framer_hold(struct event_framer *framer, const struct event_cut *cut);

void event_framer_free(struct event_framer *framer);
