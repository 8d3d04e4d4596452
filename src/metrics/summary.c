/* A few metrics' totals as JSON, for the router's own status. */
#include "metrics/series.h"

#include "base/json.h"

static void write_histogram(const struct series *total, struct buffer *out)
{
    const struct bounds *bounds = metric_bounds(total->metric);
    buffer_append_text(out, "{\"bounds\":[");
    for (size_t i = 0; i < bounds->count; i++)
        buffer_printf(out, "%s%g", i > 0 ? "," : "", bounds->values[i]);
    buffer_append_text(out, "],\"counts\":[");
    for (size_t i = 0; i <= bounds->count; i++)
        buffer_printf(out, "%s%.15g", i > 0 ? "," : "", (double)total->buckets[i]);
    buffer_append_byte(out, ']');
    json_add_number(out, "sum", total->sum);
    buffer_append_byte(out, '}');
}

static void write_total(enum metric metric, const struct series *all, size_t count,
                        struct buffer *out)
{
    struct series total = {metric};
    for (size_t i = 0; i < count; i++) {
        if (all[i].metric == metric)
            series_add(&total, &all[i]);
    }
    if (metric_bounds(metric))
        write_histogram(&total, out);
    else
        buffer_printf(out, "%.15g", total.sum);
}

static void write_rows(enum metric metric, const struct series *all, size_t count,
                       struct buffer *out)
{
    const char *opening = "{";
    buffer_append_byte(out, '[');
    for (size_t i = 0; i < count; i++) {
        if (all[i].metric != metric)
            continue;
        buffer_append_text(out, opening);
        opening = ",{";

        const char *const *value = all[i].labels.values;
        for (struct slice names = slice_of(metric_specs[metric].label_names); names.length > 0;) {
            struct slice name = slice_cut(&names, ',');
            buffer_printf(out, "\"%.*s\":", SLICE_PRINT(name));
            json_write_string(out, slice_of(*value++));
            buffer_append_byte(out, ',');
        }
        buffer_printf(out, "\"value\":%.15g}", all[i].sum);
    }
    buffer_append_byte(out, ']');
}

void metrics_summarise(const struct summary *summaries, size_t count, struct buffer *out)
{
    struct buffer all = {0};
    series_collect(&all);
    series_derive(&all);
    size_t series_total = series_merge(&all);
    out->failed |= all.failed;

    for (size_t i = 0; i < count; i++) {
        buffer_printf(out, ",\"%s\":", summaries[i].name);
        (summaries[i].keeps_labels ? write_rows : write_total)(
            summaries[i].metric, (const void *)all.data, series_total, out);
    }
    series_release();
    buffer_free(&all);
}
