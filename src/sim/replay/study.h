/* Policies compared on one experiment: the replays that it takes, and what they showed. */
#pragma once

#include "sim/replay/replay.h"

enum {
    STUDY_POLICIES_MAX = 24,
    CURVE_POINTS = 14
};

enum capacity {
    CAPACITY_NOT_SOUGHT,
    CAPACITY_FOUND,
    CAPACITY_NONE,      /* It misses the objective at the lowest speed tried. */
    CAPACITY_UNREACHED, /* It meets the objective at the highest. */
};

/* The fewest engines that meet the objective. */
struct fleet_size {
    size_t engines;     /* Zero if no number does. */
    struct score score; /* On that many, or else on the most that were tried. */
};

struct finding {
    struct slice name;
    const struct policy *policy;
    enum capacity capacity;
    struct score score; /* At its capacity, if that was sought. */
    struct score curve[CURVE_POINTS];
    struct fleet_size fleet;
    struct fleet_size fleet_with_double_cache;
};

struct study {
    struct experiment experiment;
    const char *source; /* The trace's path, or the workload's name. */
    void (*progress)(const struct finding *finding, size_t engines, double speed); /* Or NULL. */

    struct finding findings[STUDY_POLICIES_MAX];
    size_t count;
    double pooled_hit_rate;
    double endless_hit_rate;
};

/* For all of these, false means out of memory. */
bool study_ceilings(struct study *study);
bool study_at_speed(struct study *study, double speed);
bool study_capacities(struct study *study);

/* The experiment has settings for `engines_max` engines. The search starts from its own count. */
bool study_fleets(struct study *study, double speed, size_t engines_max);

/* Evenly spaced speeds, to a little beyond the highest at which a policy has been scored. */
bool study_curves(struct study *study);

/* tables.c */

void study_write_table(const struct study *study, struct buffer *out);
void study_write_json(const struct study *study, struct buffer *out);

/* The study has its fleets. */
void plan_write_table(const struct study *study, struct buffer *out);
void plan_write_json(const struct study *study, struct buffer *out);

/* report.c */

/* One HTML page that needs nothing else. The study has its curves. */
void study_write_report(const struct study *study, struct buffer *out);
