/* This router's traffic to one engine, over all its ranks, for metrics and the log. */
#pragma once

#include "placement/lease.h"

struct activity {
    uint32_t prefilling;
    uint32_t decoding;
    double requests_per_s;

    /* Means over recent successes; -1 before the first. Only streams show the last two. */
    double latency_s;
    double decoding_s;
    double token_gap_s;
};

/* Takes the lock. */
struct activity activity_of(struct lease_table *lease_table, const struct engine *engine,
                            double now_s);

/* Needs the lock. The lease's request has succeeded. */
void activity_record(const struct lease *lease, double now_s);
