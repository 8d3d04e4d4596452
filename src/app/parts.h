/* The optional parts that run on the control loop. */
#pragma once

#include "config/changes.h"
#include "control/control.h"

enum {
    PARTS_MAX = 16
};

/* Starts as all zeros. */
struct parts {
    void *states[PARTS_MAX];
    bool has_followed[PARTS_MAX];
};

bool parts_check(const struct options *options, struct problem *problem);

/* `kvroute check` starts only the parts that find engines. Call parts_stop whatever the result. */
bool parts_start(struct parts *parts, const struct control *control, struct problem *problem);
void parts_stop(struct parts *parts);

/* Restarts the parts that the changes concern. On failure, put the options back and revert. */
bool parts_follow(struct parts *parts, const struct control *control,
                  const struct option_changes *changes, struct problem *problem);
void parts_revert(struct parts *parts, const struct control *control);
