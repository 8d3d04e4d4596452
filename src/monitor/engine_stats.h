/* What an engine's metrics page says, whether the engine is vLLM, SGLang or llama.cpp. */
#pragma once

#include "fleet/engine.h"

enum engine_make {
    MAKE_UNKNOWN,
    MAKE_VLLM,
    MAKE_SGLANG,
    MAKE_LLAMA_CPP,
};

struct cache_stats {
    double running;
    double waiting;
    double cache_tokens; /* Zero if the page does not give it. */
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
