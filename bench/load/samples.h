/* Measured times, kept for their quantiles. */
#pragma once

#include <stddef.h>

/* Starts zeroed. The owner frees `values`. */
struct samples {
    double *values;
    size_t count;
    size_t capacity;
};

/* Exits when out of memory. */
void samples_add(struct samples *samples, double value);

/* The value that `share` of them lie below, which is under 1. Zero if there are none. */
double samples_quantile(struct samples *samples, double share);
