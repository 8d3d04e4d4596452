/* One rank's batches, put in order and credited to the process that is running now. */
#pragma once

#include "base/budget.h"
#include "control/control.h"
#include "feeds/events/event.h"

struct kv_stream_plan {
    const struct control *control;
    struct engine *engine;
    uint32_t rank;
    const char *replay_endpoint; /* Empty if there is none. */
    struct budget *held_bytes;   /* For live batches that wait for a replay. */

    /* The engine says that this rank's cache has been emptied. */
    void (*cleared)(void *owner);
    void *owner;
};

struct kv_stream;

/* Copies `plan`, and borrows its engine. NULL means out of memory. */
struct kv_stream *kv_stream_open(const struct kv_stream_plan *plan);
void kv_stream_close(struct kv_stream *stream); /* Accepts NULL. */

/* Takes a batch that was published live. */
void kv_stream_receive(struct kv_stream *stream, const struct kv_batch *batch);

/* The publisher has been reached, or has gone. */
void kv_stream_link(struct kv_stream *stream, bool connected);

/* Notices a change of identity, starts a replay that is due, and expires blocks. */
void kv_stream_tend(struct kv_stream *stream);

/* Keeps the blocks through a change of identity that is known not to concern them. */
void kv_stream_rebind(struct kv_stream *stream);
