/* How many engines a model's traffic needs now. The live gauge and the simulator both ask here. */
#pragma once

#include "placement/placement.h"

/*
 * This router's part of the engines that the pool's model needs in that role, so that the parts of
 * replicas add up. Any thread. It takes the lock, and learns from all that has happened since it
 * was last asked, which should be every few seconds.
 */
double demand_engines(struct placement *placement, const struct pool *pool, enum role role,
                      double now_s);

/* The request found no engine that could take it. Any thread. */
void demand_note_no_engine(const struct placement_request *request);

/* These need the lock, and are for a lease that is not in the background. */
void demand_note_grant(const struct lease *lease);
void demand_note_end(const struct lease *lease, bool is_success, double now_s);
