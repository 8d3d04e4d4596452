/* Puts new settings in force under traffic: all of them, or none. On the control loop. */
#pragma once

#include "app/parts.h"
#include "app/worker.h"

/* All that follows the options. */
struct running {
    struct router *router;
    struct control *control;
    struct parts *parts;
    struct worker *workers;
    size_t worker_count;
    pthread_barrier_t *barrier;
};

/* `live` is what they all borrow. On success it has exchanged the changed options with `fresh`. */
bool reconfigure(const struct running *running, struct options *live, struct options *fresh,
                 const struct option_changes *changes, struct problem *problem);
