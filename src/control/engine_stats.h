/* What an engine's metrics page says, summed over its series. */
#pragma once

#include "base/slice.h"

struct engine_stats {
    bool has_load;
    double running;
    double waiting;
    double cache_tokens; /* These are zero if the page does not give them. */
    double started_unix_s;
    double prompt_tokens;
};

struct engine_stats engine_stats_read(struct slice page);

/* Whether two pages cannot have come from one process. */
bool engine_stats_show_restart(const struct engine_stats *before, const struct engine_stats *after);
