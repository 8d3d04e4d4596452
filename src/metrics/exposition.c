/* Turns series into Prometheus text. */
#include "metrics/series.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

static const char *type_name(enum metric metric)
{
    if (metric_bounds(metric))
        return "histogram";
    return metric_specs[metric].type == METRIC_TYPE_COUNTER ? "counter" : "gauge";
}

void readings_add(struct readings *readings, enum metric metric, struct labels labels, double value)
{
    struct series series = {.metric = metric, .labels = labels, .sum = value};
    BUFFER_PUSH(&readings->series, series);
}

static int compare_series(const void *left_pointer, const void *right_pointer)
{
    const struct series *left = left_pointer;
    const struct series *right = right_pointer;

    int order = (int)left->metric - (int)right->metric;
    for (size_t i = 0; order == 0 && i < METRIC_LABELS_MAX; i++) {
        const char *first = left->labels.values[i];
        const char *second = right->labels.values[i];
        order = first == second ? 0 : strcmp(first ? first : "", second ? second : "");
    }
    return order;
}

static void write_label(struct buffer *out, bool first, struct slice name, const char *value)
{
    buffer_append_byte(out, first ? '{' : ',');
    buffer_append(out, name);
    buffer_append_text(out, "=\"");
    for (const char *at = value; *at; at++) {
        if (*at == '\n')
            buffer_append_text(out, "\\n");
        else if (*at == '"' || *at == '\\')
            buffer_printf(out, "\\%c", *at);
        else
            buffer_append_byte(out, *at);
    }
    buffer_append_byte(out, '"');
}

static void write_sample(struct buffer *out, const struct series *series, const char *suffix,
                         const char *bound, double value)
{
    const struct metric_spec *spec = &metric_specs[series->metric];
    buffer_append_text(out, spec->name);
    buffer_append_text(out, suffix);

    size_t written = 0;
    for (struct slice names = slice_of(spec->label_names); names.length > 0; written++)
        write_label(out, written == 0, slice_cut(&names, ','), series->labels.values[written]);
    if (bound)
        write_label(out, written++ == 0, SLICE("le"), bound);
    buffer_printf(out, "%s %.15g\n", written > 0 ? "}" : "", value);
}

static void write_series(struct buffer *out, const struct series *series)
{
    const struct bounds *bounds = metric_bounds(series->metric);
    if (!bounds) {
        write_sample(out, series, "", NULL, series->sum);
        return;
    }

    uint64_t count = 0;
    for (size_t i = 0; i <= bounds->count; i++) {
        char bound[16] = "+Inf";
        if (i < bounds->count)
            snprintf(bound, sizeof bound, bounds->values[i] < 1 ? "%g" : bounds->whole_format,
                     bounds->values[i]);
        count += series->buckets[i];
        write_sample(out, series, "_bucket", bound, (double)count);
    }
    write_sample(out, series, "_sum", NULL, series->sum);
    write_sample(out, series, "_count", NULL, (double)count);
}

void series_add(struct series *total, const struct series *part)
{
    total->sum += part->sum;
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        total->buckets[i] += part->buckets[i];
}

size_t series_merge(struct buffer *buffer)
{
    struct series *all = (void *)buffer->data;
    size_t count = buffer->length / sizeof *all;
    if (count > 0)
        qsort(all, count, sizeof *all, compare_series);

    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && compare_series(&all[kept - 1], &all[i]) == 0)
            series_add(&all[kept - 1], &all[i]);
        else
            all[kept++] = all[i];
    }
    return kept;
}

static void write_sorted(struct buffer *out, const struct series *all, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct metric_spec *spec = &metric_specs[all[i].metric];
        if (i == 0 || all[i - 1].metric != all[i].metric)
            buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", spec->name, spec->help, spec->name,
                          type_name(all[i].metric));
        write_series(out, &all[i]);
    }
}

void metrics_expose(struct readings *readings, struct buffer *out)
{
    struct buffer *all = &readings->series;
    series_collect(all);
    series_derive(all);
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        if (metric_specs[metric].label_names[0] == '\0')
            readings_add(readings, metric, NO_LABELS, 0);
    }

    out->failed |= all->failed;
    write_sorted(out, (const void *)all->data, series_merge(all));
    series_release();
    buffer_free(all);
}

/* A help text begins with a verb, so on the page the metric's name is its subject. */
static void describe_type(struct buffer *out, const char *type, const char *title)
{
    buffer_printf(out, "\n## %s\n\n", title);
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        const struct metric_spec *spec = &metric_specs[metric];
        if (strcmp(type_name(metric), type) != 0)
            continue;

        buffer_printf(out, "- `%s", spec->name);
        if (spec->label_names[0] != '\0')
            buffer_printf(out, "{%s}", spec->label_names);
        buffer_printf(out, "` %c%s\n", tolower((unsigned char)spec->help[0]), spec->help + 1);
    }
}

void metrics_describe(struct buffer *out)
{
    describe_type(out, "counter", "Counters");
    describe_type(out, "gauge", "Gauges");
    describe_type(out, "histogram", "Histograms");
}
