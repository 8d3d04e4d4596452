/* The less loaded of two engines drawn at random. */
#include "policy/policy.h"

static struct choice choose(const struct policy_query *query)
{
    size_t first = (uint32_t)query->random % query->count;
    size_t step = 1 + (query->random >> 32) % MAX(query->count - 1, 1);
    size_t second = (first + step) % query->count;

    bool lighter = query->candidates[second].in_flight < query->candidates[first].in_flight;
    return (struct choice){lighter ? second : first, DECISION_PRIMARY, REASON_LOAD_AWARE};
}

const struct policy policy_power_of_two = {
    .algorithm = ALGORITHM_power_of_two,
    .choose = choose,
};
