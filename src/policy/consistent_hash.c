/* The session's place on vllm-project/router's ring. */
#include "key/ring_hash.h"
#include "policy/common.h"
#include "policy/rings.h"

static struct choice choose(const struct policy_query *query)
{
    char storage[32];
    uint64_t position = ring_hash_furc(hash_policy_key(query, storage));
    return hash_policy_choice(query, ring_owner(query, RING_FURC, position));
}

const struct policy policy_consistent_hash = {
    .algorithm = ALGORITHM_consistent_hash,
    .needs = NEEDS_PROMPT | NEEDS_HASH_KEY | NEEDS_RINGS,
    .ignores_load = true,
    .choose = choose,
};
