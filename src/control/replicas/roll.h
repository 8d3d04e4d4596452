/*
 * The fleet's targets as replicas speak of them. Slots and identities are each process's own, so a
 * target goes by a hash of its URL and rank, and a restart by the time at which it was noticed.
 */
#pragma once

#include "control/control.h"

enum {
    SEAT_STAMPS = 32
};

struct seat {
    struct target *target; /* NULL if the seat is vacant. */
    uint64_t name;

    double void_before_s; /* By its arrival, or by a restart that another replica told of. */
    double arrived_s;     /* Zero unless the others have yet to be told of that. */
    double restart_told_s;
    struct peer_load load_told;

    /* In our history, of the other replicas' latest placements. */
    uint64_t stamps[SEAT_STAMPS];
    size_t stamp_count;
};

struct roll {
    const struct control *control;
    struct fleet_view *view;
    struct seat *seats;    /* By slot. */
    struct seat **by_name; /* Those in use. */
    size_t count;
    double followed_s;
    bool has_started; /* Targets that appear from now on are arrivals. */
};

/* False means out of memory. Free it even then. */
bool roll_init(struct roll *roll, const struct control *control);
void roll_free(struct roll *roll);

/* Catches up with the fleet. */
void roll_follow(struct roll *roll);

/* NULL if we have no such target. */
struct seat *roll_find(const struct roll *roll, uint64_t name);

void roll_set_peer_load(const struct roll *roll, const struct seat *seat, struct peer_load load);

/* Differs between processes of one engine. Zero if its metrics give no start time. */
uint32_t seat_process(const struct seat *seat);

/* Whether what was sent to the target at that time has been lost since, as far as we know. */
bool seat_has_lost(const struct seat *seat, double placed_s);
