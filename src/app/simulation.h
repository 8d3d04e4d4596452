/* What `kvroute simulate` and `kvroute plan` share: from their flags to a study. */
#pragma once

#include "config/simulation.h"
#include "sim/replay/study.h"
#include "sim/replay/workloads.h"

/* Set the first two, and leave the rest zero. */
struct simulation {
    const struct option_table *table;
    const char *usual_policies;

    struct simulation_options flags;
    struct options router;
    const struct workload *workload; /* NULL with a trace. */
    struct trace trace;
    struct sim_settings *engines; /* As many as can be simulated. */
    struct study study;
};

/*
 * Sets the study up, and has `investigate` do its replays, which is false if memory ran out.
 * Returns 0, or the exit status after saying what is wrong.
 */
int simulation_run(struct simulation *simulation, int count, const char *const *arguments,
                   bool (*investigate)(struct simulation *simulation));

void simulation_free(struct simulation *simulation);
