#include "sim/vllm_metrics.h"

#include "sim/completion.h"

#include <inttypes.h>

static void describe(struct buffer *out, const char *name, const char *help)
{
    const char *type = slice_ends_with(slice_of(name), "_total") ? "counter" : "gauge";
    buffer_printf(out, "# HELP vllm:%s %s\n# TYPE vllm:%s %s\n", name, help, name, type);
}

void sim_write_vllm_metrics(struct buffer *out, const struct sim_settings *settings,
                            const struct sim_stats *stats)
{
    const struct {
        const char *name;
        const char *help;
        double value;
    } samples[] = {
        {"num_requests_running", "Requests in the batch.", stats->running},
        {"num_requests_waiting", "Requests yet to start.", stats->waiting},
        {"kv_cache_usage_perc", "Share of the cache in use, from 0 to 1.", stats->cache_usage},
        {"prefix_cache_queries_total", "Tokens looked up.", (double)stats->prompt_tokens},
        {"prefix_cache_hits_total", "Tokens found cached.", (double)stats->cached_tokens},
        {"prompt_tokens_total", "Prompt tokens taken on.", (double)stats->prompt_tokens},
        {"generation_tokens_total", "Output tokens made.", (double)stats->generated_tokens},
    };

    buffer_append_text(out, "# This engine is simulated.\n");
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        describe(out, samples[i].name, samples[i].help);
        buffer_printf(out, "vllm:%s{engine=\"0\",model_name=\"" SIM_MODEL "\"} %.15g\n",
                      samples[i].name, samples[i].value);
    }

    describe(out, "cache_config_info", "The cache's shape, in its labels.");
    buffer_printf(out,
                  "vllm:cache_config_info{block_size=\"%" PRIu32 "\",enable_prefix_caching="
                  "\"True\",engine=\"0\",num_gpu_blocks=\"%" PRIu32 "\"} 1\n",
                  settings->block_tokens, settings->cache_tokens / settings->block_tokens);
}
