/*
 * Prometheus text. The input is an engine's metrics page.
 *
 * These must hold. Figures are finite and not negative, and no rank's exceeds the total. Spacing,
 * comments and timestamps change nothing. No model name hides or forges a label.
 */
#include "support.h"

#include "monitor/engine_stats.h"
#include "monitor/prometheus.h"

#include <math.h>

/* Writes the samples again, with other spacing, timestamps and comments. */
static void rewrite(struct slice page, struct buffer *out)
{
    struct sample sample;
    for (struct slice rest = page; sample_next(&rest, &sample);) {
        INVARIANT(sample.name.length > 0 && sample.value.length > 0);
        INVARIANT(lies_within(sample.name, page) && lies_within(sample.value, page));
        INVARIANT(lies_within(sample_label(&sample, "engine"), sample.labels));
        INVARIANT(
            !slice_find(slice_between(sample.name.data, slice_end(sample.value)), SLICE("\n")));

        buffer_append_text(out, "# vllm:num_requests_running 5\n\n  ");
        buffer_append(out, sample.name);
        if (sample.labels.data) {
            buffer_append_text(out, " { ");
            buffer_append(out, sample.labels);
        }
        buffer_append_text(out, "\t");
        buffer_append(out, sample.value);
        buffer_append_text(out, "\t1700000000\r\n");
    }
}

static void check_part(struct cache_stats part, struct cache_stats total)
{
    INVARIANT(part.running >= 0 && part.running <= total.running);
    INVARIANT(part.waiting >= 0 && part.waiting <= total.waiting);
    INVARIANT(part.cache_tokens >= 0 && part.cache_tokens <= total.cache_tokens);
}

static void check_stats(const struct engine_stats *stats)
{
    INVARIANT(isfinite(stats->total.running + stats->total.waiting + stats->total.cache_tokens));
    INVARIANT(isfinite(stats->process.prompt_tokens + stats->process.started_unix_s));
    check_part(stats->total, stats->total);
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        INVARIANT(!isinf(stats->figures[i]) && !(stats->figures[i] < 0));

    INVARIANT(stats->rank_count <= RANKS_MAX);
    for (size_t i = 0; i < stats->rank_count; i++) {
        INVARIANT(stats->ranks[i] > (i > 0 ? stats->ranks[i - 1] : -1));
        check_part(stats->of_rank[i], stats->total);
    }
}

static void check_same_stats(const struct engine_stats *left, const struct engine_stats *right)
{
    INVARIANT(!process_stats_show_restart(&left->process, &right->process));
    INVARIANT(!process_stats_show_restart(&right->process, &left->process));
    INVARIANT(left->process.has_load == right->process.has_load);
    check_part(left->total, right->total);
    check_part(right->total, left->total);

    INVARIANT(left->rank_count == right->rank_count);
    for (size_t i = 0; i < left->rank_count; i++)
        INVARIANT(left->ranks[i] == right->ranks[i]);
}

/* A model may be called anything, and that does not hide or forge the labels after it. */
static void check_label(struct slice model)
{
    struct buffer page = {0};
    buffer_append_text(&page, "vllm:num_requests_running{model_name=\"");
    for (size_t i = 0; i < model.length; i++) {
        char byte = model.data[i];
        if (byte == '\\' || byte == '"')
            buffer_append_byte(&page, '\\');
        buffer_append(&page, byte == '\n' ? SLICE("\\n") : (struct slice){&byte, 1});
    }
    buffer_append_text(&page, "\",engine=\"3\"} 2\n");

    struct engine_stats stats;
    engine_stats_read(buffer_slice(&page), &stats);
    INVARIANT(stats.rank_count == 1 && stats.ranks[0] == 3 && stats.of_rank[0].running == 2);
    buffer_free(&page);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice page = {(const char *)data, size};
    struct engine_stats stats;
    engine_stats_read(page, &stats);
    check_stats(&stats);

    struct buffer rewritten = {0};
    struct engine_stats again;
    rewrite(page, &rewritten);
    engine_stats_read(buffer_slice(&rewritten), &again);
    check_same_stats(&stats, &again);
    buffer_free(&rewritten);

    check_label(slice_first(page, 128));
    return 0;
}
