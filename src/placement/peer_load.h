/* How replicas of the router tell each other of their load. Each call takes the placement lock. */
#pragma once

#include "placement/lease.h"

/* This replica's own work, as the others are to count it. */
struct peer_load peer_load_of_ours(struct lease_table *lease_table, struct target *target,
                                   double now_s);
struct branch peer_branch_of_ours(struct lease_table *lease_table, size_t slot);

/* The other replicas' work together. `load.cleared_s` is not read. */
void peer_set_load(struct lease_table *lease_table, struct target *target, struct peer_load load,
                   double now_s);
void peer_set_branch(struct lease_table *lease_table, size_t slot, struct branch branch);
void peer_note_placement(struct lease_table *lease_table, struct target *target, double now_s);
