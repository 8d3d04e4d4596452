/* What an engine's metrics page says. */
#pragma once

#include "fleet/engine.h"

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
    struct process_stats process;
    struct cache_stats total;

    /* By the `engine` label, in rising order. */
    int ranks[RANKS_MAX];
    struct cache_stats of_rank[RANKS_MAX];
    size_t rank_count;
};

void engine_stats_read(struct slice page, struct engine_stats *stats);

/* Whether two pages cannot have come from one process. */
bool process_stats_show_restart(const struct process_stats *before,
                                const struct process_stats *after);
