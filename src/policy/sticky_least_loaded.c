/* A session stays where it is, and a new one goes to the engine that has fewest. */
#include "base/hash.h"
#include "policy/common.h"

static size_t fewest_sessions(const struct policy_query *query)
{
    size_t best = 0;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < query->count; i++) {
        const struct candidate *candidate = &query->candidates[i];

        /* Ties go by the id, so that replicas which know as much as each other agree. */
        uint32_t lot = (uint32_t)hash_bytes(slice_of(candidate->name), query->key->session.id_hash);
        uint64_t rank = (uint64_t)candidate->sessions << 32 | lot;
        if (rank < least) {
            best = i;
            least = rank;
        }
    }
    return best;
}

static struct choice choose(const struct policy_query *query)
{
    if (!query->key->session.id_hash)
        return (struct choice){lightest(query), DECISION_FALLBACK, REASON_MISSING_SESSION};

    for (size_t i = 0; i < query->count; i++) {
        if (query->candidates[i].has_session)
            return (struct choice){i, DECISION_PRIMARY, REASON_SESSION_AFFINITY};
    }
    return (struct choice){fewest_sessions(query), DECISION_PRIMARY, REASON_LOAD_AWARE};
}

const struct policy policy_sticky_least_loaded = {
    .algorithm = ALGORITHM_sticky_least_loaded,
    .needs = NEEDS_SESSION_TABLE,
    .choose = choose,
};
