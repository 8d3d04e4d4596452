/* What an engine's metrics page says, whether the engine is vLLM, SGLang or llama.cpp. */
#pragma once

#include "fleet/engine.h"

struct cache_stats {
    double running;
    double waiting;

    /* Each of the rest is zero if the page does not give it. */
    double cache_tokens; /* In the GPU's memory. */
    double host_tokens;
    double lmcache_chunks; /* In the host's memory. */
    double lmcache_evictions;

    /* Above zero if there is a tier in the host's memory, or on a disk or a server. */
    double host_signs;
    double storage_signs;

    /* Tokens since the process began. External hits are those that the GPU's cache missed. */
    double queries;
    double hits;
    double external_hits;
};

struct adapter_stats {
    double slots; /* Zero if the page does not give it. */
    double listed_unix_s;
    uint32_t count; /* Of adapters with requests that run or wait. */
    uint64_t name_hashes[ADAPTERS_MAX];
};

/* What tells one process from the next. */
struct process_stats {
    bool has_load;
    double started_unix_s;
    double prompt_tokens;
};

struct engine_stats {
    double block_tokens; /* Zero if the page does not give it. */
    enum engine_make make;
    struct process_stats process;
    struct cache_stats total;
    struct adapter_stats adapters;
    double figures[FIGURE_COUNT]; /* NAN for each that the page does not give. */
    bool tells_of_sleep;
    bool asleep;

    /* By data-parallel rank, in rising order. */
    int ranks[RANKS_MAX];
    struct cache_stats of_rank[RANKS_MAX];
    size_t rank_count;
};

void engine_stats_read(struct slice page, struct engine_stats *stats);

/* Whether two pages cannot have come from one process. */
bool process_stats_show_restart(const struct process_stats *before,
                                const struct process_stats *after);
