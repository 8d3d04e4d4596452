/* W3C trace context: which trace a span is in, and whether that trace is being recorded. */
#pragma once

#include "base/buffer.h"
#include "base/random.h"

/* No valid id is zero. */
struct trace_context {
    uint64_t trace_id[2]; /* The more significant half first. */
    uint64_t span_id;
    bool sampled;
};

struct sampler {
    double ratio;
    bool ignores_parent;
};

/* Reads the value of a traceparent header. False means that the trace must start afresh. */
bool trace_context_parse(struct slice text, struct trace_context *context);

/* Appends a whole traceparent header line. */
void trace_context_write(const struct trace_context *context, struct buffer *head);

/* The context of a request's first span here. A `parent` of all zeros starts a trace. */
struct trace_context trace_context_enter(const struct trace_context *parent, struct sampler sampler,
                                         struct random *random);

struct trace_context trace_context_child(const struct trace_context *parent, struct random *random);
