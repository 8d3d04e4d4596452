/* One request for past batches, on its own socket so that no earlier reply can intrude. */
#pragma once

#include "feeds/events/event.h"

/* The callbacks may close the replay. */
struct kv_replay_plan {
    struct loop *loop;
    const char *endpoint;
    uint64_t first;

    void (*replayed)(void *owner, const struct kv_batch *batch);

    /* `whole` is false if the engine fell silent instead of marking the end. Must close it. */
    void (*ended)(void *owner, bool whole);
    void *owner;
};

struct kv_replay;

/* NULL means that the request could not be made. */
struct kv_replay *kv_replay_open(const struct kv_replay_plan *plan);
void kv_replay_close(struct kv_replay *replay); /* Accepts NULL. */
