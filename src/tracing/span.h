/* A span, written straight into OTLP's encoding as its facts become known. */
#pragma once

#include "tracing/context.h"

enum span_kind {
    SPAN_INTERNAL = 1,
    SPAN_SERVER = 2,
    SPAN_CLIENT = 3,
};

/* Starts as all zeros, and may be begun again once it has ended. Its owner frees `fields`. */
struct span {
    struct trace_context context;
    struct buffer fields;
};

struct span_start {
    struct trace_context context;
    uint64_t parent_id; /* Zero for the root of a trace. */
    bool parent_is_remote;
    struct slice state; /* The tracestate header. */
    enum span_kind kind;
    struct slice name;
    double unix_s;
};

void span_begin(struct span *span, const struct span_start *start);

/* Attributes. Each key is for one use, and text is cut at 512 bytes. */
void span_set_slice(struct span *span, const char *key, struct slice value);
void span_set_number(struct span *span, const char *key, int64_t value);
void span_set_flag(struct span *span, const char *key, bool value);

static inline void span_set_text(struct span *span, const char *key, const char *value)
{
    span_set_slice(span, key, slice_of(value));
}

/* Marks it as an error. `type` is a word from a closed list. */
void span_fail(struct span *span, const char *type, const char *message);

void span_end(struct span *span, double unix_s);

/* Appends an ended span to those of a batch. */
void span_append(const struct span *span, struct buffer *spans);

/* Appends an attribute to those of a resource, which says whose the spans are. */
void span_describe_resource(struct buffer *resource, struct slice key, struct slice value);

/* Appends an ExportTraceServiceRequest. */
void span_write_export(struct buffer *out, struct slice resource, struct slice spans);

/* From an ExportTraceServiceResponse: how many spans the collector turned down, and why. */
uint64_t span_read_rejections(struct slice response, struct slice *cause);
