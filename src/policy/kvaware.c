/* The engine that feeds say holds the most, if it leaves little enough to prefill. */
#include "policy/common.h"

static struct choice choose(const struct policy_query *query)
{
    uint32_t longest = query->longest_match_tokens;
    if (longest == 0)
        return fall_back_unmatched(query);
    if (query->prompt_tokens - longest > query->options->kv_aware_threshold_tokens)
        return (struct choice){session_or_rate(query), DECISION_FALLBACK, REASON_BELOW_THRESHOLD};
    return (struct choice){least_loaded(query, longest), DECISION_PRIMARY, REASON_CACHE_HIT};
}

const struct policy policy_kvaware = {
    .algorithm = ALGORITHM_kvaware,
    .alias = "kv_aware",
    .needs = NEEDS_PROMPT | NEEDS_CACHE | NEEDS_FEED | SESSION_OR_RATE_NEEDS,
    .choose = choose,
};
