/*
 * The fleet's targets as replicas speak of them. Slots and identities are each process's own, so a
 * target goes by a hash of its URL and rank, and a restart by the time at which it was noticed.
 */
#pragma once

#include "control/control.h"

enum {
    PEER_STAMPS_MAX = 32
};

struct shared_target {
    struct target *target; /* NULL if the entry is unused. */
    uint64_t name;

    double void_before_s; /* Earlier placements are void: the target arrived or restarted then. */
    double arrived_s;     /* Zero unless the peers have yet to be told of the arrival. */
    double restart_told_s;
    struct peer_load load_told;

    /* The stamps that the other replicas' latest placements have in our history. */
    uint64_t stamps[PEER_STAMPS_MAX];
    size_t stamp_count;
};

struct target_map {
    const struct control *control;
    struct fleet_view *view;
    struct shared_target *entries;  /* By slot. */
    struct shared_target **by_name; /* The entries in use, sorted by name. */
    size_t count;
    double followed_s;
    bool has_started; /* Targets that appear from now on are arrivals. */
};

/* False means out of memory. Free it even then. */
bool target_map_init(struct target_map *map, const struct control *control);
void target_map_free(struct target_map *map);

/* Catches up with the fleet. */
void target_map_follow(struct target_map *map);

/* NULL if we have no such target. */
struct shared_target *target_map_find(const struct target_map *map, uint64_t name);

void target_map_set_peer_load(const struct target_map *map, const struct shared_target *shared,
                              struct peer_load load);

/* Differs between processes of one engine. Zero if its metrics give no start time. */
uint32_t shared_target_process(const struct shared_target *shared);

/* Whether what was sent to the target at that time has been lost since, as far as we know. */
bool shared_target_has_lost(const struct shared_target *shared, double placed_s);
