/* Urgent requests go to the least loaded engine, and the others to each in turn. */
#include "policy/common.h"

static struct choice choose(const struct policy_query *query)
{
    if (query->key->priority < query->options->urgent_below_priority)
        return (struct choice){least_loaded(query, 0), DECISION_PRIMARY, REASON_PRIORITY};
    return (struct choice){query->turn % query->count, DECISION_FALLBACK, REASON_ROUND_ROBIN};
}

const struct policy policy_priority = {
    .algorithm = ALGORITHM_priority,
    .needs = NEEDS_PRIORITY | NEEDS_OUTLINE,
    .choose = choose,
};
