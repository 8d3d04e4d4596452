#include "control/engine_stats.h"

#include "control/prometheus.h"

#include <math.h>

static double read_amount(struct slice text)
{
    double value;
    return slice_to_double(text, &value) ? MIN(MAX(value, 0), 1e18) : 0;
}

/* NULL if the sample has no rank, or there are too many. */
static struct cache_stats *find_rank(struct engine_stats *stats, const struct sample *sample)
{
    uint64_t number;
    if (!slice_to_unsigned(sample_label(sample, "engine"), &number) || number > INT16_MAX)
        return NULL;

    size_t position = 0;
    while (position < stats->rank_count && stats->ranks[position] < (int)number)
        position++;
    if (position < stats->rank_count && stats->ranks[position] == (int)number)
        return &stats->of_rank[position];
    if (stats->rank_count == RANKS_MAX)
        return NULL;

    for (size_t i = stats->rank_count++; i > position; i--) {
        stats->ranks[i] = stats->ranks[i - 1];
        stats->of_rank[i] = stats->of_rank[i - 1];
    }
    stats->ranks[position] = (int)number;
    stats->of_rank[position] = (struct cache_stats){0};
    return &stats->of_rank[position];
}

static void add(struct engine_stats *stats, const struct sample *sample, struct cache_stats part)
{
    struct cache_stats *sums[] = {&stats->total, find_rank(stats, sample)};
    for (size_t i = 0; i < COUNT_OF(sums) && sums[i]; i++) {
        sums[i]->running += part.running;
        sums[i]->waiting += part.waiting;
        sums[i]->cache_tokens += part.cache_tokens;
    }
}

static void read_sample(struct engine_stats *stats, const struct sample *sample)
{
    if (slice_is(sample->name, "vllm:num_requests_running")) {
        add(stats, sample, (struct cache_stats){.running = read_amount(sample->value)});
        stats->process.has_load = true;
    } else if (slice_is(sample->name, "vllm:num_requests_waiting")) {
        add(stats, sample, (struct cache_stats){.waiting = read_amount(sample->value)});
        stats->process.has_load = true;
    } else if (slice_is(sample->name, "vllm:cache_config_info")) {
        double tokens = read_amount(sample_label(sample, "block_size")) *
                        read_amount(sample_label(sample, "num_gpu_blocks"));
        add(stats, sample, (struct cache_stats){.cache_tokens = tokens});
    } else if (slice_is(sample->name, "vllm:prompt_tokens_total")) {
        stats->process.prompt_tokens += read_amount(sample->value);
    } else if (slice_is(sample->name, "process_start_time_seconds")) {
        stats->process.started_unix_s = read_amount(sample->value);
    }
}

void engine_stats_read(struct slice page, struct engine_stats *stats)
{
    *stats = (struct engine_stats){0};
    struct sample sample;
    while (sample_next(&page, &sample))
        read_sample(stats, &sample);
}

bool process_stats_show_restart(const struct process_stats *before,
                                const struct process_stats *after)
{
    bool both_dated = before->started_unix_s > 0 && after->started_unix_s > 0;
    return (both_dated && fabs(before->started_unix_s - after->started_unix_s) > 0.001) ||
           (after->has_load && after->prompt_tokens < before->prompt_tokens);
}
