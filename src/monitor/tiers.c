/* Turns what an engine says of its cache's tiers into the size that placement goes by. */
#include "monitor/watch.h"

/* A tier whose size is not given is first taken to be at least this many times the others. */
static const double unsized_factor = 4;

void tiers_state(const struct watch *watch, struct target *target, const struct cache_stats *stats)
{
    const struct options *options = watch->monitor->options;

    /* LMCache counts the chunks that it has, which is also its size once it has had to evict. */
    double lmcache_tokens = stats->lmcache_chunks * (double)options->lmcache_chunk_tokens;
    double host_tokens = MAX(stats->host_tokens, stats->lmcache_evictions > 0 ? lmcache_tokens : 0);
    double memory_tokens = MAX(stats->cache_tokens, host_tokens);

    /* What a decode engine gets from outside was sent by a prefill engine, and is in no tier. */
    bool is_decoder = target->engine->roles >> ROLE_DECODE & 1;
    bool has_host_tier = stats->host_signs > 0 || (stats->external_hits > 0 && !is_decoder);
    bool has_storage = stats->storage_signs > 0;

    struct stated_size size = {memory_tokens, stats->cache_tokens, .source = SIZE_SCRAPED};
    if (has_storage && (host_tokens > 0 || !has_host_tier))
        size.memory_tokens = memory_tokens;

    /* A page that has lost the size is no reason to forget it. */
    if (memory_tokens < 1 && target->capacity.gpu_tokens > 0)
        return;

    if (options->trusts_cache_tokens) {
        size.tokens = (double)options->engine_cache_tokens;
        size.source = SIZE_GIVEN;
    } else if (memory_tokens < 1 || has_storage || (has_host_tier && host_tokens == 0)) {
        size.tokens = MAX(unsized_factor * memory_tokens, (double)options->engine_cache_tokens);
        size.source = SIZE_ASSUMED;
    }
    capacity_state(&target->capacity, size);
}

void tiers_compare_hits(struct target *target, const struct cache_stats *stats)
{
    const struct engine *engine = target->engine;
    target->compares_counters =
        stats->queries > 0 && !engine->counts_cached && !(engine->roles >> ROLE_DECODE & 1);
    if (target->compares_counters)
        capacity_compare_counters(&target->capacity, stats->hits + stats->external_hits,
                                  stats->queries);
}
