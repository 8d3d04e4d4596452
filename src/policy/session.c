/* Keeps each value of --session-key on one engine. */
#include "policy/common.h"

static struct choice choose(const struct policy_query *query)
{
    if (query->key->session.has_named)
        return (struct choice){session_or_rate(query), DECISION_PRIMARY, REASON_SESSION_AFFINITY};
    return (struct choice){lowest_rate(query), DECISION_FALLBACK, REASON_MISSING_SESSION};
}

const struct policy policy_session = {
    .algorithm = ALGORITHM_session,
    .needs = SESSION_OR_RATE_NEEDS,
    .choose = choose,
};
