/* What cache feeds keep on each target and engine. Placement reads it for every request. */
#pragma once

#include "base/hash.h"

/* What exact feeds have said of a target's cache. */
struct feed_state {
    _Atomic bool live;
    _Atomic double heard_s;
    _Atomic int64_t blocks; /* Each feed adds the changes in its own count. */

    /* The feed cannot tell who holds any prompt, or one under an adapter, so history must. */
    _Atomic bool hides_prompts;
    _Atomic bool hides_adapters;

    /* History stamped before these is out of date: once the latest news has settled, and now. */
    _Atomic uint64_t latest_stamp;
    _Atomic uint64_t settled_stamp;

    uint64_t checkpoint_stamp; /* These two are under the placement lock. */
    double checkpoint_s;
};

struct engine_feed_state {
    _Atomic uint64_t cache_server; /* The engine's LMCache server, by cache_server_id, or zero. */
};

static inline uint64_t cache_server_id(struct slice instance_id)
{
    return hash_bytes(instance_id, 0) | 1;
}
