#include "replicas/target_map.h"

#include "base/clock.h"
#include "metrics/gauge.h"
#include "placement/peer_load.h"

#include <math.h>
#include <stdlib.h>

bool target_map_init(struct target_map *map, const struct control *control)
{
    *map = (struct target_map){
        .control = control,
        .entries = calloc(TARGETS_MAX, sizeof(struct shared_target)),
        .by_name = calloc(TARGETS_MAX, sizeof(struct shared_target *)),
    };
    return map->entries && map->by_name;
}

void target_map_free(struct target_map *map)
{
    fleet_view_release(map->view);
    free(map->entries);
    free(map->by_name);
}

static int compare_to_entry(const void *name, const void *shared)
{
    uint64_t left = *(const uint64_t *)name;
    uint64_t right = (*(struct shared_target *const *)shared)->name;
    return (left > right) - (left < right);
}

static int compare_entries(const void *left, const void *right)
{
    return compare_to_entry(&(*(struct shared_target *const *)left)->name, right);
}

struct shared_target *target_map_find(const struct target_map *map, uint64_t name)
{
    struct shared_target **found =
        bsearch(&name, map->by_name, map->count, sizeof(struct shared_target *), compare_to_entry);
    return found ? *found : NULL;
}

void target_map_set_peer_load(const struct target_map *map, const struct shared_target *shared,
                              struct peer_load load)
{
    static struct gauge peer_requests = {METRIC_SHARED_PEER_REQUESTS};
    gauge_add(&peer_requests, (int64_t)load.in_flight - shared->target->peers.in_flight);
    peer_set_load(&map->control->placement->lease_table, shared->target, load, clock_now_s());
}

static void init_entry(const struct target_map *map, struct shared_target *shared,
                       struct target *target)
{
    *shared = (struct shared_target){
        .target = target,
        .name = hash_bytes(slice_of(target->name), 0),
        .void_before_s = -INFINITY,
    };

    /* The target joined at some time since the last look, and may have had requests already. */
    if (map->has_started)
        shared->void_before_s = shared->arrived_s = map->followed_s;
}

static void map_targets(struct target_map *map, const struct pool *everyone)
{
    bool stays[TARGETS_MAX] = {0};
    for (size_t i = 0; i < everyone->count; i++)
        stays[everyone->targets[i]->slot] = true;

    /* The old view still holds its targets, so none of their slots has been given to another. */
    for (size_t i = 0; i < map->count; i++) {
        struct shared_target *shared = map->by_name[i];
        if (!stays[shared->target->slot]) {
            target_map_set_peer_load(map, shared, (struct peer_load){0});
            shared->target = NULL;
        }
    }

    for (map->count = 0; map->count < everyone->count; map->count++) {
        struct target *target = everyone->targets[map->count];
        struct shared_target *shared = map->by_name[map->count] = &map->entries[target->slot];
        if (!shared->target)
            init_entry(map, shared, target);
    }
    qsort(map->by_name, map->count, sizeof(struct shared_target *), compare_entries);
}

void target_map_follow(struct target_map *map)
{
    struct fleet_view *view = fleet_view(map->control->fleet);
    if (!view)
        return;
    if (view != map->view)
        map_targets(map, &view->everyone);
    fleet_view_release(map->view);
    map->view = view;
    map->followed_s = clock_now_s();
}

uint32_t shared_target_process(const struct shared_target *shared)
{
    double started_s = shared->target->engine->started_unix_s;
    return started_s > 0 ? (uint32_t)hash_scramble((uint64_t)started_s) | 1 : 0;
}

bool shared_target_has_lost(const struct shared_target *shared, double placed_s)
{
    double renewed_s = shared->target->engine->renewed_s;
    return placed_s < shared->void_before_s || (renewed_s > 0 && placed_s < renewed_s);
}
