/* Any engine, with equal chance. */
#include "policy/policy.h"

static struct choice choose(const struct policy_query *query)
{
    return (struct choice){query->random % query->count, DECISION_PRIMARY, REASON_RANDOM};
}

const struct policy policy_random = {
    .algorithm = ALGORITHM_random,
    .ignores_load = true,
    .choose = choose,
};
