/* What recording and exposition share. Private to this folder. */
#pragma once

#include "metrics/metrics.h"

enum metric_type {
    METRIC_TYPE_COUNTER,
    METRIC_TYPE_GAUGE,
    METRIC_TYPE_HISTOGRAM,
};

struct metric_spec {
    enum metric_type type;
    const char *name;
    const char *label_names;
    const char *help;
};

extern const struct metric_spec metric_specs[METRIC_COUNT];

enum {
    BUCKET_COUNT = 17
};
extern const double bucket_bounds[BUCKET_COUNT - 1]; /* The last bucket has none. */

struct series {
    enum metric metric;
    struct labels labels;
    double sum;
    uint64_t buckets[BUCKET_COUNT];
};

/* Appends a copy of every thread's series. Their labels stay valid until series_release. */
void series_collect(struct buffer *all);
void series_release(void);
