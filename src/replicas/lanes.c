#include "replicas/lanes.h"

#include <math.h>

/* A larger fleet has idle engines enough for all, and is not worth sorting. */
enum {
    RANKED_MAX = 64
};

static const double recent_placements = 32;

/* About how many requests a replica places before the others hear of the first. */
static const double unseen_requests = 3;

/*
 * One prompt's worth would keep nobody off: prompts differ widely in length, and every replica is
 * drawn the same way by the differences between engines that all can see.
 */
static const double crossing_weight = 8;

/* After this long without a placement, all replicas see the same loads. */
static const double lull_min_s = 0.01;

/* After this long without a lull, replicas deal targets in the order that needs no agreement. */
static const double deal_life_s = 1;

static void count_own(struct lanes *lanes)
{
    uint64_t placed = lanes->outbox->placed_count;
    lanes->crossing_tokens *= pow(1 - 1 / recent_placements, (double)(placed - lanes->counted));
    lanes->counted = placed;
}

void lanes_hear(struct lanes *lanes, uint32_t tokens, double placed_s, double now_s)
{
    count_own(lanes);
    lanes->heard_s = now_s;

    /* Our own news is taken to travel as fast as this did. */
    if (lanes->outbox->placed_s > placed_s - (now_s - placed_s))
        lanes->crossing_tokens += tokens / recent_placements;
}

bool lanes_follow_load(const struct target_map *map)
{
    return map->count <= RANKED_MAX;
}

/* Ours as we told it, since the others must come to the same sum. */
static uint64_t agreed_load(const struct shared_target *shared)
{
    return shared->load_told.context_tokens + shared->target->peers.context_tokens;
}

static size_t rank_by_load(const struct target_map *map, size_t position)
{
    uint64_t load = agreed_load(map->by_name[position]);
    size_t rank = 0;
    for (size_t i = 0; i < map->count; i++) {
        uint64_t other = agreed_load(map->by_name[i]);
        rank += other < load || (other == load && i < position);
    }
    return rank;
}

static uint32_t unseen_tokens(const struct lanes *lanes, size_t targets, size_t replicas)
{
    if (replicas == 1)
        return 0;

    /* The more targets a replica has to itself, the less likely each is to be its choice. */
    double chance = MIN(unseen_requests * (double)replicas / (double)MAX(targets, 1), 1);
    double from_each = lanes->crossing_tokens / (double)(replicas - 1);
    return (uint32_t)MIN(crossing_weight * from_each * chance, UINT32_MAX);
}

void lanes_deal(struct lanes *lanes, const struct target_map *map, size_t position, size_t count,
                double now_s)
{
    /* Dealt by load, each replica gets a share of the idlest. A deal lasts through a burst. */
    bool by_load = lanes_follow_load(map);
    if (now_s - MAX(lanes->heard_s, lanes->outbox->placed_s) >= lull_min_s)
        lanes->lull_s = now_s;
    else if (by_load && now_s - lanes->lull_s < deal_life_s)
        return;
    else
        by_load = false;

    count_own(lanes);
    uint32_t tokens = unseen_tokens(lanes, map->count, count);
    for (size_t i = 0; i < map->count; i++) {
        size_t turn = by_load && tokens > 0 ? rank_by_load(map, i) : i;
        uint32_t unseen = turn % count == position ? 0 : tokens;
        if (map->by_name[i]->target->unseen_tokens != unseen)
            map->by_name[i]->target->unseen_tokens = unseen;
    }
}
