/*
 * Warns of names in the settings that lead to no model, or that hide one. Engines come and go, and
 * settings are reloaded, so the audit repeats. It belongs to the control loop.
 */
#pragma once

#include "proxy/proxy.h"

struct name_audit {
    const struct router *router;
    struct alarm *alarm;
    struct buffer warnings; /* Those that held at the last run, and so are not logged again. */
};

bool name_audit_init(struct name_audit *audit, struct loop *loop, const struct router *router,
                     struct problem *problem);

/* Runs now, and from then on every second. Call it once the engines have been asked. */
void name_audit_run(struct name_audit *audit);

/* Accepts one that is all zeros. */
void name_audit_stop(struct name_audit *audit);
