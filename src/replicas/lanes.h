/*
 * Replicas that place requests at the same moment cannot hear of each other in time, and would all
 * choose the idlest engine. So the targets are dealt out among them, and each keeps off those of
 * the others in proportion to what has lately been arriving unseen. If placements never cross,
 * that is nothing.
 */
#pragma once

#include "placement/outbox.h"
#include "replicas/target_map.h"

/* The owner sets the first field, and zeroes the rest. */
struct lanes {
    const struct outbox *outbox; /* The source of this replica's own placements. */

    double crossing_tokens; /* Mean tokens that others placed unseen, per placement of ours. */
    uint64_t counted;       /* How many of our placements that mean includes. */
    double heard_s;
    double lull_s; /* When there was last a pause in which no replica placed anything. */
};

/* Another replica's placement has just been heard of. */
void lanes_hear(struct lanes *lanes, uint32_t tokens, double placed_s, double now_s);

/* Whether a deal goes by load, and so should follow each change of it. */
bool lanes_follow_load(const struct target_map *map);

/* Deals the targets among `count` replicas. This one is at `position` in their agreed order. */
void lanes_deal(struct lanes *lanes, const struct target_map *map, size_t position, size_t count,
                double now_s);
