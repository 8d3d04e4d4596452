/* How a feed tells placement that it speaks for a target's cache. Any thread may call. */
#pragma once

#include "placement/placement.h"

static inline struct holder target_holder(const struct target *target)
{
    return (struct holder){target->slot, target->identity};
}

/*
 * The feed has just applied news of this cache, so it supersedes the history of every prefill that
 * has ended. Unless it is `complete`, having missed nothing, history still counts beside it.
 */
void feed_heard(struct placement *placement, struct target *target, bool complete, double now_s);

/* The feed is gone, and the target is known by its history alone. */
void feed_lost(struct target *target);
