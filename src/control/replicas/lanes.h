/*
 * Replicas that place requests at the same moment cannot hear of each other in time, and would all
 * choose the idlest engine. So the targets are dealt out among them, and each supposes that those
 * of the others are about to get what has lately been arriving unseen. If placements never cross,
 * that is nothing.
 */
#pragma once

#include "control/replicas/roll.h"

/* All zeros is a replica whose placements have crossed none. */
struct lanes {
    double crossing_tokens; /* The mean of recent prompts, counting as zero those heard in time. */
};

/* Another replica's placement has just been heard of. `ours_s` is when we made our latest. */
void lanes_hear(struct lanes *lanes, uint32_t tokens, double placed_s, double ours_s, double now_s);

/* Of `count` replicas in an order that all agree on, we are at `position`. */
void lanes_deal(const struct lanes *lanes, const struct roll *roll, size_t position, size_t count);
