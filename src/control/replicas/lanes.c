#include "control/replicas/lanes.h"

static const double recent_placements = 16;

/* About how many requests a replica places before the others hear of the first. */
static const double unseen_requests = 3;

void lanes_hear(struct lanes *lanes, uint32_t tokens, double placed_s, double ours_s, double now_s)
{
    /* Our own news is taken to travel as fast as this did. */
    bool crossed = ours_s > placed_s - (now_s - placed_s);
    lanes->crossing_tokens += ((crossed ? tokens : 0) - lanes->crossing_tokens) / recent_placements;
}

void lanes_deal(const struct lanes *lanes, const struct roll *roll, size_t position, size_t count)
{
    /* The more targets a replica has to itself, the less likely each is to be its choice. */
    double chance = MIN(unseen_requests * (double)count / (double)MAX(roll->count, 1), 1);
    uint32_t tokens = (uint32_t)(lanes->crossing_tokens * chance);
    for (size_t i = 0; i < roll->count; i++) {
        uint32_t unseen = i % count == position ? 0 : tokens;
        if (roll->by_name[i]->target->unseen_tokens != unseen)
            roll->by_name[i]->target->unseen_tokens = unseen;
    }
}
