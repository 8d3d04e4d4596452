/* Each engine in turn. */
#include "policy/policy.h"

static struct choice choose(const struct policy_query *query)
{
    return (struct choice){query->turn % query->count, DECISION_PRIMARY, REASON_ROUND_ROBIN};
}

const struct policy policy_roundrobin = {
    .algorithm = ALGORITHM_ROUNDROBIN,
    .alias = "round_robin",
    .choose = choose,
};
