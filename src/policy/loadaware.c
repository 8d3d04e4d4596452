/* The share of the prompt that feeds say an engine holds, less a charge for load above the mean. */
#include "policy/common.h"

#include <math.h>

static struct choice choose(const struct policy_query *query)
{
    if (query->longest_match_tokens == 0)
        return fall_back_unmatched(query);

    double mean = 0;
    for (size_t i = 0; i < query->count; i++)
        mean += query->candidates[i].own_in_flight;
    mean /= (double)query->count;

    size_t best = 0;
    double highest = -INFINITY;
    for (size_t i = 0; i < query->count; i++) {
        const struct candidate *candidate = &query->candidates[i];
        double share = (double)candidate->cached_tokens / query->prompt_tokens;
        double excess = (candidate->own_in_flight - mean) / MAX(mean, 1);
        double score = share - query->options->loadaware_beta * excess;
        if (score > highest) {
            best = i;
            highest = score;
        }
    }
    return (struct choice){best, DECISION_PRIMARY, REASON_LOAD_AWARE};
}

const struct policy policy_loadaware = {
    .algorithm = ALGORITHM_loadaware,
    .needs = NEEDS_PROMPT | NEEDS_CACHE | NEEDS_FEED | SESSION_OR_RATE_NEEDS,
    .choose = choose,
};
