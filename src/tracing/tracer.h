/* Where any thread leaves its ended spans, in batches, for the exporter to take. */
#pragma once

#include "base/list.h"
#include "tracing/span.h"

#include <pthread.h>

struct span_batch {
    struct list link;
    struct buffer spans;
    size_t count;
};

struct tracer {
    struct sampler sampler;
    size_t bytes_max;

    /* Called, on any thread, when a batch has filled. */
    void (*filled)(struct tracer *tracer);

    pthread_mutex_t lock;
    struct list batches; /* Oldest first. All but the last are full. */
    size_t bytes;
};

/* `tracer` comes with its first three members set. */
void tracer_init(struct tracer *tracer);

/* Copies the span, or counts it as lost. It never waits for the collector. */
void tracer_record(struct tracer *tracer, const struct span *span);

/* The oldest batch, for the caller to destroy; or NULL. */
struct span_batch *tracer_take(struct tracer *tracer, bool only_if_full);
void span_batch_destroy(struct span_batch *batch);
