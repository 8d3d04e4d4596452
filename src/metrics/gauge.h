/*
 * Gauges that their owners move. Each is a static object, so no change can be lost for want of
 * memory: a counter survives that, but a gauge would stay wrong for good.
 */
#pragma once

#include "metrics/metrics.h"

#include <stdatomic.h>

/* Give it a metric and any labels. It is shown from its first change on. */
struct gauge {
    enum metric metric;
    struct labels labels;

    _Atomic int64_t value;
    atomic_bool is_listed;
    struct gauge *next;
};

void gauge_add(struct gauge *gauge, int64_t change);
void gauge_set(struct gauge *gauge, int64_t value);
