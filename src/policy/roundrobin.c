/* Each engine in turn. */
#include "policy/policy.h"

static struct choice choose(const struct policy_query *query)
{
    return (struct choice){query->turn % query->count, DECISION_PRIMARY, REASON_ROUND_ROBIN};
}

const struct policy policy_roundrobin = {
    .algorithm = ALGORITHM_roundrobin,
    .alias = "round_robin",
    .choose = choose,
};

/* These two also choose a connector. Within each role they take turns. */
const struct policy policy_disaggregated_prefill = {
    .algorithm = ALGORITHM_disaggregated_prefill,
    .choose = choose,
};

const struct policy policy_disaggregated_prefill_orchestrated = {
    .algorithm = ALGORITHM_disaggregated_prefill_orchestrated,
    .choose = choose,
};
