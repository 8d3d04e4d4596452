#include "control/replicas/roll.h"

#include "base/clock.h"
#include "metrics/gauge.h"

#include <math.h>
#include <stdlib.h>

bool roll_init(struct roll *roll, const struct control *control)
{
    *roll = (struct roll){
        .control = control,
        .seats = calloc(TARGETS_MAX, sizeof(struct seat)),
        .by_name = calloc(TARGETS_MAX, sizeof(struct seat *)),
    };
    return roll->seats && roll->by_name;
}

void roll_free(struct roll *roll)
{
    fleet_view_release(roll->view);
    free(roll->seats);
    free(roll->by_name);
}

static int compare_to_seat(const void *name, const void *seat)
{
    uint64_t left = *(const uint64_t *)name;
    uint64_t right = (*(struct seat *const *)seat)->name;
    return (left > right) - (left < right);
}

static int compare_seats(const void *left, const void *right)
{
    return compare_to_seat(&(*(struct seat *const *)left)->name, right);
}

struct seat *roll_find(const struct roll *roll, uint64_t name)
{
    struct seat **found =
        bsearch(&name, roll->by_name, roll->count, sizeof(struct seat *), compare_to_seat);
    return found ? *found : NULL;
}

void roll_set_peer_load(const struct roll *roll, const struct seat *seat, struct peer_load load)
{
    static struct gauge peer_requests = {METRIC_SHARED_PEER_REQUESTS};
    gauge_add(&peer_requests, (int64_t)load.in_flight - seat->target->peers.in_flight);
    lessor_set_peer_load(&roll->control->placement->lessor, seat->target, load, clock_now_s());
}

static void take_seat(const struct roll *roll, struct seat *seat, struct target *target)
{
    *seat = (struct seat){
        .target = target,
        .name = hash_bytes(slice_of(target->name), 0),
        .void_before_s = -INFINITY,
    };

    /* It came at some time since we last looked, and may have had requests already. */
    if (roll->has_started)
        seat->void_before_s = seat->arrived_s = roll->followed_s;
}

static void seat_everyone(struct roll *roll, const struct pool *everyone)
{
    bool stays[TARGETS_MAX] = {0};
    for (size_t i = 0; i < everyone->count; i++)
        stays[everyone->targets[i]->slot] = true;

    /* The old view still holds its targets, so none of their slots has been given to another. */
    for (size_t i = 0; i < roll->count; i++) {
        struct seat *seat = roll->by_name[i];
        if (!stays[seat->target->slot]) {
            roll_set_peer_load(roll, seat, (struct peer_load){0});
            seat->target = NULL;
        }
    }

    for (roll->count = 0; roll->count < everyone->count; roll->count++) {
        struct target *target = everyone->targets[roll->count];
        struct seat *seat = roll->by_name[roll->count] = &roll->seats[target->slot];
        if (!seat->target)
            take_seat(roll, seat, target);
    }
    qsort(roll->by_name, roll->count, sizeof(struct seat *), compare_seats);
}

void roll_follow(struct roll *roll)
{
    struct fleet_view *view = fleet_view(roll->control->fleet);
    if (!view)
        return;
    if (view != roll->view)
        seat_everyone(roll, &view->everyone);
    fleet_view_release(roll->view);
    roll->view = view;
    roll->followed_s = clock_now_s();
}

uint32_t seat_process(const struct seat *seat)
{
    double started_s = seat->target->engine->started_unix_s;
    return started_s > 0 ? (uint32_t)hash_scramble((uint64_t)started_s) | 1 : 0;
}

bool seat_has_lost(const struct seat *seat, double placed_s)
{
    double renewed_s = seat->target->engine->renewed_s;
    return placed_s < seat->void_before_s || (renewed_s > 0 && placed_s < renewed_s);
}
