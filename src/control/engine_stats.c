#include "control/engine_stats.h"

#include "base/macros.h"
#include "control/prometheus.h"

#include <math.h>

static const struct {
    const char *name;
    size_t offset;
    bool is_load;
} summed[] = {
    {"vllm:num_requests_running", offsetof(struct engine_stats, running), true},
    {"vllm:num_requests_waiting", offsetof(struct engine_stats, waiting), true},
    {"vllm:prompt_tokens_total", offsetof(struct engine_stats, prompt_tokens), false},
    {"process_start_time_seconds", offsetof(struct engine_stats, started_unix_s), false},
};

static double read_amount(struct slice text)
{
    double value;
    return slice_to_double(text, &value) ? MIN(MAX(value, 0), 1e18) : 0;
}

struct engine_stats engine_stats_read(struct slice page)
{
    struct engine_stats stats = {0};
    struct sample sample;
    while (sample_next(&page, &sample)) {
        if (slice_is(sample.name, "vllm:cache_config_info"))
            stats.cache_tokens += read_amount(sample_label(&sample, "block_size")) *
                                  read_amount(sample_label(&sample, "num_gpu_blocks"));

        for (size_t i = 0; i < COUNT_OF(summed); i++) {
            if (slice_is(sample.name, summed[i].name)) {
                *(double *)(void *)((char *)&stats + summed[i].offset) += read_amount(sample.value);
                stats.has_load |= summed[i].is_load;
            }
        }
    }
    return stats;
}

bool engine_stats_show_restart(const struct engine_stats *before, const struct engine_stats *after)
{
    bool both_dated = before->started_unix_s > 0 && after->started_unix_s > 0;
    return (both_dated && fabs(before->started_unix_s - after->started_unix_s) > 0.001) ||
           (after->has_load && after->prompt_tokens < before->prompt_tokens);
}
