/* The optional parts that run on the control loop. */
#pragma once

#include "control/control.h"

enum {
    PARTS_MAX = 16
};

/* Starts as all zeros. */
struct parts {
    void *states[PARTS_MAX];
};

/* Call parts_stop whatever the result. */
bool parts_start(struct parts *parts, const struct control *control, struct problem *problem);
void parts_stop(struct parts *parts);
