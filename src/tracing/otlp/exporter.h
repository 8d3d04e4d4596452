/* Sends spans to an OTLP collector, from a thread of its own that outlasts the workers. */
#pragma once

#include "config/options.h"
#include "tracing/tracer.h"

/* Leaves `tracer` NULL if the options do not ask for tracing. */
bool exporter_start(const struct options *options, struct tracer **tracer, struct problem *problem);

/* Accepts NULL. Once nothing records any more: sends what is left, for up to two seconds. */
void exporter_stop(struct tracer *tracer);
