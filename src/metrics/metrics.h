/*
 * Recording. Each thread adds to series of its own, which a scrape sums.
 *
 * Label values are borrowed and told apart by address. Pass string literals, or names that live
 * until they are handed to metrics_forget. That also keeps request data out of labels.
 *
 * Values beyond the labels that a metric names are not shown. They are there for derived.c, or to
 * have the series forgotten with them.
 */
#pragma once

#include "base/buffer.h"
#include "metrics/table.h"

enum metric {
#define AS_IDENTIFIER(identifier, ...) METRIC_##identifier,
    METRICS(AS_IDENTIFIER)
#undef AS_IDENTIFIER
    METRIC_COUNT,
};

enum {
    METRIC_LABELS_MAX = 4
};

struct labels {
    const char *values[METRIC_LABELS_MAX];
};

#define LABELS(...) ((struct labels){{__VA_ARGS__}})
#define NO_LABELS LABELS(NULL)

/* Adds to a counter, or observes a value in a histogram. Without memory, the value is lost. */
void metrics_record(enum metric metric, struct labels labels, double value);

static inline void metrics_count(enum metric metric, struct labels labels)
{
    metrics_record(metric, labels, 1);
}

/* Drops every series that has this label value. */
void metrics_forget(const char *label_value);

/* Drops every recorded series. */
void metrics_reset(void);

/* Values that are read from their owners at scrape time instead of being recorded. */
struct readings {
    struct buffer series;
};

void readings_add(struct readings *readings, enum metric metric, struct labels labels,
                  double value);

/* Appends what was recorded and `readings`, which it frees, in Prometheus text format. */
void metrics_expose(struct readings *readings, struct buffer *out);

struct summary {
    const char *name;
    enum metric metric;
    bool keeps_labels; /* A list of its series, rather than their total. */
};

/* Appends a JSON member for each, of what was recorded, to an object that has some already. */
void metrics_summarise(const struct summary *summaries, size_t count, struct buffer *out);

/* Appends the table of metrics as Markdown. */
void metrics_describe(struct buffer *out);
