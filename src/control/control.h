/* What the parts that run on the control loop are given. It outlives them all. */
#pragma once

#include "base/loop.h"
#include "fleet/fleet.h"
#include "placement/placement.h"

struct control {
    struct loop *loop;
    const struct options *options;
    struct fleet *fleet;
    struct monitor *monitor;
    struct placement *placement;
    struct tenants *tenants;
    struct replicas *replicas;  /* NULL without --shared-state. */
    _Atomic uint64_t *key_seed; /* Of requests' routing keys, which replicas share. */
    _Atomic uint64_t
        *shared_secret;     /* What they agree on. It is that seed, unless that is fixed. */
    uint64_t hash_seed;     /* Of feeds' block keys, which never leave this process. */
    bool policy_needs_feed; /* A policy in use does nothing useful without one. */
    bool only_looks;        /* This is `kvroute check`, which changes nothing outside itself. */
};

struct control_part {
    /* Leaves `state` NULL if the options do not ask for this part. */
    bool (*start)(const struct control *control, void **state, struct problem *problem);
    void (*stop)(void *state);

    /* May be NULL. Finds what is wrong with the options before anything starts or changes. */
    bool (*check)(const struct options *options, struct problem *problem);

    /*
     * A reload that changes one of these stops the part and starts it again; the list ends with
     * OPTION_COUNT, or is NULL. Any reload calls `start` for a part that has no state. The workers
     * are paused meanwhile, so neither function may wait for one.
     */
    const enum option *restarts_on;

    bool finds_engines; /* And opens no port, so `kvroute check` runs it too. */
};
