/* Any of the engines with the longest match, whatever their load. */
#include "policy/common.h"

static struct choice choose(const struct policy_query *query)
{
    double matched_bytes = query->longest_match_tokens / query->tokens_per_byte;
    if (matched_bytes < (double)query->options->prefix_match_bytes_min)
        return (struct choice){lowest_rate(query), DECISION_FALLBACK, REASON_BELOW_THRESHOLD};

    size_t holders = 0;
    for (size_t i = 0; i < query->count; i++)
        holders += query->candidates[i].cached_tokens == query->longest_match_tokens;

    size_t chosen = 0;
    for (size_t to_skip = query->random % MAX(holders, 1); chosen + 1 < query->count; chosen++) {
        if (query->candidates[chosen].cached_tokens == query->longest_match_tokens &&
            to_skip-- == 0)
            break;
    }
    return (struct choice){chosen, DECISION_PRIMARY, REASON_PREFIX_MATCH};
}

const struct policy policy_prefixaware = {
    .algorithm = ALGORITHM_prefixaware,
    .needs = NEEDS_PROMPT | NEEDS_CACHE,
    .choose = choose,
};
