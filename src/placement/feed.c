#include "placement/feed.h"

#include "base/clock.h"

void feed_heard(struct placement *placement, struct target *target, bool complete)
{
    target->feed.supersedes = complete ? history_clock(placement->history) + 1 : 0;
    target->feed.heard_s = clock_now_s();
    target->feed.live = true;
}

void feed_lost(struct target *target)
{
    target->feed.live = false;
    target->feed.supersedes = 0;
}
