#include "monitor/engine_stats.h"

#include "monitor/prometheus.h"

#include <math.h>

/* What a series tells. An old name has a fact of its own, so that it is never added to the new. */
enum fact {
    FACT_RUNNING,
    FACT_WAITING,
    FACT_CAPACITY,
    FACT_GEOMETRY,
    FACT_HOST_CAPACITY,
    FACT_OFFLOAD,
    FACT_EXTERNAL_HITS,
    FACT_LMCACHE_CHUNKS,
    FACT_LMCACHE_EVICTIONS,
    FACT_LMCACHE_MEMORY,
    FACT_LMCACHE_STORAGE,
    FACT_ADAPTERS,
    FACT_ADAPTER_SLOTS,
    FACT_SWAPPED,
    FACT_USAGE,
    FACT_OLD_USAGE,
    FACT_HITS,
    FACT_OLD_HITS,
    FACT_QUERIES,
    FACT_OLD_QUERIES,
    FACT_HIT_RATE,
    FACT_PROMPT_TOKENS,
    FACT_SLEEP,
    FACT_STARTED,
    FACT_COUNT,
};

static const struct {
    struct slice prefix;
    enum engine_make make;
} prefixes[] = {
    {SLICE("vllm:"), MAKE_VLLM},       {SLICE("sglang:"), MAKE_SGLANG},
    {SLICE("sglang_"), MAKE_SGLANG},   {SLICE("llamacpp:"), MAKE_LLAMA_CPP},
    {SLICE("process_"), MAKE_UNKNOWN}, {SLICE("lmcache:"), MAKE_UNKNOWN},
};

static const struct source {
    enum engine_make make;
    enum fact fact;
    struct slice name; /* Less its prefix. */
} sources[] = {
    {MAKE_VLLM, FACT_RUNNING, SLICE("num_requests_running")},
    {MAKE_VLLM, FACT_WAITING, SLICE("num_requests_waiting")},
    {MAKE_VLLM, FACT_SWAPPED, SLICE("num_requests_swapped")},
    {MAKE_VLLM, FACT_GEOMETRY, SLICE("cache_config_info")},
    {MAKE_VLLM, FACT_USAGE, SLICE("kv_cache_usage_perc")},
    {MAKE_VLLM, FACT_OLD_USAGE, SLICE("gpu_cache_usage_perc")},
    {MAKE_VLLM, FACT_HITS, SLICE("prefix_cache_hits_total")},
    {MAKE_VLLM, FACT_OLD_HITS, SLICE("gpu_prefix_cache_hits_total")},
    {MAKE_VLLM, FACT_QUERIES, SLICE("prefix_cache_queries_total")},
    {MAKE_VLLM, FACT_OLD_QUERIES, SLICE("gpu_prefix_cache_queries_total")},
    {MAKE_VLLM, FACT_HIT_RATE, SLICE("gpu_prefix_cache_hit_rate")},
    {MAKE_VLLM, FACT_PROMPT_TOKENS, SLICE("prompt_tokens_total")},
    {MAKE_VLLM, FACT_SLEEP, SLICE("engine_sleep_state")},
    {MAKE_VLLM, FACT_OFFLOAD, SLICE("kv_offload_config_info")},
    {MAKE_VLLM, FACT_EXTERNAL_HITS, SLICE("external_prefix_cache_hits_total")},
    {MAKE_VLLM, FACT_ADAPTERS, SLICE("lora_requests_info")},

    {MAKE_SGLANG, FACT_RUNNING, SLICE("num_running_reqs")},
    {MAKE_SGLANG, FACT_WAITING, SLICE("num_queue_reqs")},
    {MAKE_SGLANG, FACT_CAPACITY, SLICE("max_total_num_tokens")},
    {MAKE_SGLANG, FACT_GEOMETRY, SLICE("cache_config_info")},
    {MAKE_SGLANG, FACT_HOST_CAPACITY, SLICE("hicache_host_total_tokens")},
    {MAKE_SGLANG, FACT_ADAPTER_SLOTS, SLICE("lora_pool_slots_total")},
    {MAKE_SGLANG, FACT_USAGE, SLICE("token_usage")},
    {MAKE_SGLANG, FACT_HITS, SLICE("cached_tokens_total")},
    {MAKE_SGLANG, FACT_HIT_RATE, SLICE("cache_hit_rate")},
    {MAKE_SGLANG, FACT_PROMPT_TOKENS, SLICE("prompt_tokens_total")},

    {MAKE_LLAMA_CPP, FACT_RUNNING, SLICE("requests_processing")},
    {MAKE_LLAMA_CPP, FACT_WAITING, SLICE("requests_deferred")},
    {MAKE_LLAMA_CPP, FACT_USAGE, SLICE("kv_cache_usage_ratio")},
    {MAKE_LLAMA_CPP, FACT_PROMPT_TOKENS, SLICE("prompt_tokens_total")},

    {MAKE_UNKNOWN, FACT_STARTED, SLICE("start_time_seconds")},
    {MAKE_UNKNOWN, FACT_LMCACHE_CHUNKS, SLICE("local_cpu_hot_cache_count")},
    {MAKE_UNKNOWN, FACT_LMCACHE_EVICTIONS, SLICE("local_cpu_evict_count_total")},
    {MAKE_UNKNOWN, FACT_LMCACHE_MEMORY, SLICE("local_cache_usage")},
    {MAKE_UNKNOWN, FACT_LMCACHE_STORAGE, SLICE("local_storage_usage")},
    {MAKE_UNKNOWN, FACT_LMCACHE_STORAGE, SLICE("remote_cache_usage")},
};

/* All the samples of one fact. */
struct fold {
    bool seen;
    double sum;
    double highest;
};

static double read_amount(struct slice text)
{
    double value;
    return slice_to_double(text, &value) ? MIN(MAX(value, 0), 1e18) : 0;
}

static double read_label(const struct sample *sample, const char *name)
{
    return read_amount(sample_label(sample, name));
}

/* NULL if that is no rank, or there are too many. */
static struct cache_stats *find_rank(struct engine_stats *stats, struct slice label)
{
    uint64_t number;
    if (!slice_to_unsigned(label, &number) || number > INT16_MAX)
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

static void add_to(struct cache_stats *sum, struct cache_stats part)
{
    sum->running += part.running;
    sum->waiting += part.waiting;
    sum->cache_tokens += part.cache_tokens;
    sum->host_tokens += part.host_tokens;
    sum->host_signs += part.host_signs;
    sum->storage_signs += part.storage_signs;
    sum->queries += part.queries;
    sum->hits += part.hits;
    sum->external_hits += part.external_hits;
}

/*
 * SGLang repeats a figure for each tensor and pipeline rank, and breaks it down again by priority.
 * So within a data-parallel rank only the highest counts.
 */
static void add_repeated(struct engine_stats *stats, const struct sample *sample,
                         struct cache_stats part)
{
    struct slice label = sample_label(sample, "dp_rank");
    struct cache_stats *rank = find_rank(stats, label.length > 0 ? label : SLICE("0"));
    if (!rank)
        return;
    rank->running = MAX(rank->running, part.running);
    rank->waiting = MAX(rank->waiting, part.waiting);
    rank->cache_tokens = MAX(rank->cache_tokens, part.cache_tokens);
    rank->host_tokens = MAX(rank->host_tokens, part.host_tokens);
}

static void add(struct engine_stats *stats, const struct sample *sample, struct cache_stats part)
{
    if (stats->make == MAKE_SGLANG) {
        add_repeated(stats, sample, part);
        return;
    }
    struct cache_stats *rank = find_rank(stats, sample_label(sample, "engine"));
    add_to(rank ? rank : &stats->total, part);
}

/* Blocks times their size overstates the cache of a hybrid model, so newer vLLM gives it whole. */
static double read_geometry(const struct sample *sample)
{
    double tokens = read_label(sample, "kv_cache_size_tokens");
    if (tokens == 0)
        tokens = read_label(sample, "block_size") * read_label(sample, "num_gpu_blocks");
    if (tokens == 0)
        tokens = read_label(sample, "page_size") * read_label(sample, "num_pages");
    return tokens;
}

/* Each tier has a series. Only those in the host's memory have labels that give a size. */
static struct cache_stats read_offload(const struct sample *sample)
{
    if (sample_label(sample, "cpu_num_chunks").length == 0)
        return (struct cache_stats){.storage_signs = 1};
    return (struct cache_stats){.host_tokens = read_label(sample, "cpu_kv_cache_size_tokens"),
                                .host_signs = 1};
}

static void add_adapter_names(struct adapter_stats *adapters, struct slice names)
{
    while (names.length > 0 && adapters->count < ADAPTERS_MAX) {
        uint64_t hash = model_name_hash(slice_cut(&names, ','));
        uint32_t position = 0;
        while (position < adapters->count && adapters->name_hashes[position] != hash)
            position++;
        if (position == adapters->count)
            adapters->name_hashes[adapters->count++] = hash;
    }
}

/* vLLM leaves a series behind for every set of adapters that it has run. The value is its date. */
static void take_adapters(struct adapter_stats *adapters, const struct sample *sample,
                          double unix_s)
{
    if (unix_s < adapters->listed_unix_s)
        return;
    adapters->listed_unix_s = unix_s;
    adapters->slots = read_label(sample, "max_lora");
    adapters->count = 0;
    add_adapter_names(adapters, sample_label(sample, "running_lora_adapters"));
    add_adapter_names(adapters, sample_label(sample, "waiting_lora_adapters"));
}

static void take_sample(struct engine_stats *stats, const struct sample *sample, enum fact fact,
                        struct fold *fold)
{
    double value = read_amount(sample->value);
    *fold = (struct fold){true, fold->sum + value, MAX(fold->highest, value)};

    if (fact == FACT_RUNNING) {
        add(stats, sample, (struct cache_stats){.running = value});
    } else if (fact == FACT_WAITING) {
        add(stats, sample, (struct cache_stats){.waiting = value});
    } else if (fact == FACT_CAPACITY) {
        add(stats, sample, (struct cache_stats){.cache_tokens = value});
    } else if (fact == FACT_GEOMETRY) {
        stats->block_tokens =
            MAX(read_label(sample, "block_size"), read_label(sample, "page_size"));
        add(stats, sample,
            (struct cache_stats){.cache_tokens = read_geometry(sample),
                                 .host_signs = read_label(sample, "kv_offloading_size")});
    } else if (fact == FACT_HOST_CAPACITY) {
        add(stats, sample, (struct cache_stats){.host_tokens = value});
    } else if (fact == FACT_OFFLOAD) {
        add(stats, sample, read_offload(sample));
    } else if (fact == FACT_QUERIES) {
        add(stats, sample, (struct cache_stats){.queries = value});
    } else if (fact == FACT_HITS && stats->make == MAKE_VLLM) {
        add(stats, sample, (struct cache_stats){.hits = value});
    } else if (fact == FACT_EXTERNAL_HITS) {
        add(stats, sample, (struct cache_stats){.external_hits = value});
    } else if (fact == FACT_ADAPTERS) {
        take_adapters(&stats->adapters, sample, value);
    } else if (fact == FACT_ADAPTER_SLOTS) {
        stats->adapters.slots = fold->highest;
    } else if (fact == FACT_SLEEP && slice_is(sample_label(sample, "sleep_state"), "awake")) {
        stats->tells_of_sleep = true;
        stats->asleep |= value == 0;
    }
}

/* NULL for a series that is of no use here. */
static const struct source *find_source(struct slice name)
{
    for (size_t kind = 0; kind < COUNT_OF(prefixes); kind++) {
        struct slice prefix = prefixes[kind].prefix;
        if (!slice_equal(slice_first(name, prefix.length), prefix))
            continue;
        struct slice rest = slice_after(name, prefix.length);
        for (size_t i = 0; i < COUNT_OF(sources); i++) {
            if (slice_equal(rest, sources[i].name) && sources[i].make == prefixes[kind].make)
                return &sources[i];
        }
    }
    return NULL;
}

static struct fold either(struct fold preferred, struct fold other)
{
    return preferred.seen ? preferred : other;
}

static void find_figures(struct engine_stats *stats, const struct fold *folds)
{
    struct fold usage = either(folds[FACT_USAGE], folds[FACT_OLD_USAGE]);
    struct fold hits = either(folds[FACT_HITS], folds[FACT_OLD_HITS]);
    struct fold queries = stats->make == MAKE_SGLANG
                              ? folds[FACT_PROMPT_TOKENS]
                              : either(folds[FACT_QUERIES], folds[FACT_OLD_QUERIES]);

    double *figures = stats->figures;
    figures[FIGURE_WAITING] = stats->process.has_load ? stats->total.waiting : NAN;
    figures[FIGURE_SWAPPED] = stats->process.has_load ? folds[FACT_SWAPPED].sum : NAN;
    figures[FIGURE_CACHE_USAGE] = usage.seen ? usage.highest : NAN;
    figures[FIGURE_CACHE_HITS] = queries.seen ? hits.sum : NAN;
    figures[FIGURE_CACHE_QUERIES] = queries.seen ? queries.sum : NAN;
    stats->total.hits = hits.sum;
    stats->total.queries = queries.sum;
    if (queries.seen)
        figures[FIGURE_HIT_RATE] = hits.sum / MAX(queries.sum, 1);
    else
        figures[FIGURE_HIT_RATE] = folds[FACT_HIT_RATE].seen ? folds[FACT_HIT_RATE].highest : NAN;
}

/* LMCache's series name a tensor-parallel worker, and each worker has its part of every chunk. */
static void add_lmcache(struct cache_stats *stats, const struct fold *folds)
{
    stats->lmcache_chunks = folds[FACT_LMCACHE_CHUNKS].highest;
    stats->lmcache_evictions = folds[FACT_LMCACHE_EVICTIONS].highest;
    stats->host_signs += folds[FACT_LMCACHE_MEMORY].highest + stats->lmcache_chunks;
    stats->storage_signs += folds[FACT_LMCACHE_STORAGE].highest;
}

void engine_stats_read(struct slice page, struct engine_stats *stats)
{
    *stats = (struct engine_stats){0};
    struct fold folds[FACT_COUNT] = {0};
    struct sample sample;
    while (sample_next(&page, &sample)) {
        const struct source *source = find_source(sample.name);
        if (!source) {
            sample_skip_namesakes(&page, &sample);
            continue;
        }
        if (source->make != MAKE_UNKNOWN)
            stats->make = source->make;
        take_sample(stats, &sample, source->fact, &folds[source->fact]);
    }

    for (size_t i = 0; i < stats->rank_count; i++) {
        add_to(&stats->total, stats->of_rank[i]);
        add_lmcache(&stats->of_rank[i], folds);
    }
    add_lmcache(&stats->total, folds);
    stats->process = (struct process_stats){
        .has_load = folds[FACT_RUNNING].seen || folds[FACT_WAITING].seen,
        .started_unix_s = folds[FACT_STARTED].highest,
        .prompt_tokens = folds[FACT_PROMPT_TOKENS].sum,
    };
    find_figures(stats, folds);
}

bool process_stats_show_restart(const struct process_stats *before,
                                const struct process_stats *after)
{
    bool both_dated = before->started_unix_s > 0 && after->started_unix_s > 0;
    return (both_dated && fabs(before->started_unix_s - after->started_unix_s) > 0.001) ||
           (after->has_load && after->prompt_tokens < before->prompt_tokens);
}
