/* Generated traffic. Its rate grows with the fleet, so that a speed means the same at any size. */
#pragma once

#include "sim/replay/trace.h"

struct workload;

/* `name` is one of the choices of --workload. */
const struct workload *workload_find(const char *name);

/* The speed of that engine, beside the model's. */
double workload_engine_speed(const struct workload *workload, size_t engine);

/* Adds enough requests that the first `count` to arrive are complete. */
void workload_generate(const struct workload *workload, struct trace *trace, size_t count,
                       size_t engines, uint64_t seed);
