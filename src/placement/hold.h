/*
 * With --ttft-objective, a request may be held in the router, where its engine and its turn can
 * still change. Nothing calls it: it is placed again at the time that it was given.
 */
#pragma once

#include "fleet/engine.h"

enum {
    HOLDS_MAX = 8 /* For one target. Any more go at once. */
};

struct lease_table;

/* Set `arrived_s`, and leave the rest zero. Must stay at one address until it is released. */
struct hold {
    double arrived_s;
    double until_s; /* When to place it again; zero if it has never been held. */

    struct target *target; /* Where it would go for now; NULL unless it is held. */
    struct list link;
    double turn; /* Smaller goes first. */
    double prefill_s;
};

/* For a request that is held no longer, though it was not placed. Else it does nothing. */
void hold_release(struct hold *hold, struct lease_table *lease_table);
