#include "tracing/tracer.h"

#include "metrics/metrics.h"

#include <stdlib.h>

/* Well under the 4 MiB that gRPC servers take by default. */
#define BATCH_BYTES (256 * KIB)

/* A span's tag and length. */
#define FRAMING_BYTES_MAX 8

void tracer_init(struct tracer *tracer)
{
    pthread_mutex_init(&tracer->lock, NULL);
    list_init(&tracer->batches);
    tracer->bytes = 0;
}

void span_batch_destroy(struct span_batch *batch)
{
    buffer_free(&batch->spans);
    free(batch);
}

static struct span_batch *find_room(struct tracer *tracer, size_t bytes)
{
    if (tracer->bytes + bytes > tracer->bytes_max)
        return NULL;
    if (!list_is_empty(&tracer->batches)) {
        struct span_batch *last = CONTAINER_OF(tracer->batches.previous, struct span_batch, link);
        if (last->spans.length + bytes <= last->spans.capacity)
            return last;
        tracer->filled(tracer);
    }

    /* A small buffer still holds two, so that one can leave while the other fills. */
    struct span_batch *batch = calloc(1, sizeof *batch);
    size_t capacity = MAX(bytes, MIN(BATCH_BYTES, tracer->bytes_max / 2));
    if (!batch || !buffer_resize(&batch->spans, capacity)) {
        free(batch);
        return NULL;
    }
    list_append(&tracer->batches, &batch->link);
    return batch;
}

void tracer_record(struct tracer *tracer, const struct span *span)
{
    pthread_mutex_lock(&tracer->lock);
    struct span_batch *batch =
        span->fields.failed ? NULL : find_room(tracer, span->fields.length + FRAMING_BYTES_MAX);
    if (batch) {
        size_t before = batch->spans.length;
        span_append(span, &batch->spans);
        batch->count++;
        tracer->bytes += batch->spans.length - before;
    }
    pthread_mutex_unlock(&tracer->lock);

    if (!batch)
        metrics_count(METRIC_SPANS, LABELS("overflowed"));
}

struct span_batch *tracer_take(struct tracer *tracer, bool only_if_full)
{
    struct span_batch *batch = NULL;
    pthread_mutex_lock(&tracer->lock);
    struct list *oldest = tracer->batches.next;
    if (!list_is_empty(&tracer->batches) && !(only_if_full && oldest == tracer->batches.previous)) {
        batch = CONTAINER_OF(oldest, struct span_batch, link);
        list_remove(oldest);
        tracer->bytes -= batch->spans.length;
    }
    pthread_mutex_unlock(&tracer->lock);
    return batch;
}
