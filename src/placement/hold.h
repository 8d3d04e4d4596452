/*
 * A request may be held in the router, where its engine and its turn can still change. Placement
 * says why and until when, and the scheduler keeps the lines.
 */
#pragma once

#include "fleet/engine.h"
#include "policy/policy.h"

enum {
    PLANNED_MAX = 8 /* For one target. */
};

struct lease_table;

/* Starts as all zeros but for the first group. Must stay at one address until it is released. */
struct hold {
    double arrived_s;
    struct objectives objectives; /* Its own, or zeros for the router's. */
    bool is_shared;     /* It is a tenant's, so it waits in the router under every policy. */
    bool is_background; /* It yields to all other requests. */
    bool is_batch;      /* It is in the background, and waits for as long as it takes. */

    /* The scheduler sets these before each placement. */
    enum hold_reason first_in; /* The line that it heads, if any. */
    bool must_go;
    bool is_flooding; /* Its tenant has many requests held, while others use the fleet too. */

    /* These say how the latest placement held it. */
    enum hold_reason reason;
    double until_s;     /* When to place it again; zero if it has never been held. */
    double turn;        /* Smaller goes first. */
    bool is_late;       /* It can no longer meet the objective. */
    uint64_t engine_id; /* Zero unless it waits for that one engine. */
    uint32_t engine_count;

    /* Only while it is planned. */
    double planned_s; /* When it left the lines, or passed them. */
    struct target *target;
    struct list link;
    double prefill_s;
};

/* For a request that is held no longer, though it was not placed. Else it does nothing. */
void hold_release(struct hold *hold, struct lease_table *lease_table);
