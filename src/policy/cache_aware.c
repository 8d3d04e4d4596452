/* The longest match if it is long enough, unless load is badly out of balance. */
#include "policy/common.h"

static bool is_imbalanced(const struct policy_query *query)
{
    uint32_t least = UINT32_MAX;
    uint32_t most = 0;
    for (size_t i = 0; i < query->count; i++) {
        least = MIN(least, query->candidates[i].own_in_flight);
        most = MAX(most, query->candidates[i].own_in_flight);
    }
    return most - least > query->options->balance_gap &&
           most > least * query->options->balance_ratio;
}

static struct choice choose(const struct policy_query *query)
{
    uint32_t longest = query->longest_match_tokens;
    if (is_imbalanced(query))
        return (struct choice){lightest(query), DECISION_FALLBACK, REASON_LOAD_AWARE};
    if (longest == 0)
        return (struct choice){lightest(query), DECISION_FALLBACK, REASON_NO_CACHE_MATCH};
    if (longest <= query->prompt_tokens * query->options->cache_threshold)
        return (struct choice){lightest(query), DECISION_FALLBACK, REASON_BELOW_THRESHOLD};

    enum reason reason = query->key->session.chat ? REASON_SESSION_AFFINITY : REASON_CACHE_HIT;
    return (struct choice){least_loaded(query, longest), DECISION_PRIMARY, reason};
}

const struct policy policy_cache_aware = {
    .algorithm = ALGORITHM_cache_aware,
    .needs = NEEDS_PROMPT | NEEDS_CACHE | NEEDS_CHAT_SESSION,
    .choose = choose,
};
