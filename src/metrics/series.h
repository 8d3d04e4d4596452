/* What recording and exposition share. Private to this folder. */
#pragma once

#include "metrics/metrics.h"

enum metric_type {
    METRIC_TYPE_COUNTER,
    METRIC_TYPE_GAUGE,
    METRIC_TYPE_HISTOGRAM,
    METRIC_TYPE_STACK_HISTOGRAM,  /* With production-stack's bounds. */
    METRIC_TYPE_ROUTER_HISTOGRAM, /* With vllm-project/router's. */
};

struct metric_spec {
    enum metric_type type;
    const char *name;
    const char *label_names;
    const char *help;
};

extern const struct metric_spec metric_specs[METRIC_COUNT];

enum {
    BUCKET_COUNT = 21
};

/* A histogram's last bucket has no bound. */
struct bounds {
    size_t count;
    double values[BUCKET_COUNT - 1];
    const char *whole_format; /* Prometheus 2 takes le="1" and le="1.0" for different labels. */
};

/* NULL unless it is a histogram. */
const struct bounds *metric_bounds(enum metric metric);

struct series {
    enum metric metric;
    struct labels labels;
    double sum;
    uint64_t buckets[BUCKET_COUNT];
};

/* Of a histogram's observations. */
uint64_t series_count(const struct series *series);

/* Appends the series that follow from these, and then clears the labels that have no name. */
void series_derive(struct buffer *all);

void series_add(struct series *total, const struct series *part);

/* Sorts them, and sums those with the same labels. Returns how many are left, at the front. */
size_t series_merge(struct buffer *buffer);

void gauges_collect(struct buffer *all);

/* Appends a copy of every series and gauge. Their labels stay valid until series_release. */
void series_collect(struct buffer *all);
void series_release(void);
