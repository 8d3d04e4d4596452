/* The engine whose name hashes highest together with the session. */
#include "key/ring_hash.h"
#include "policy/common.h"

static struct choice choose(const struct policy_query *query)
{
    char storage[32];
    char pair[2048];
    struct slice key = slice_first(hash_policy_key(query, storage), sizeof pair / 2 + 64);
    char *name_start = mempcpy(pair, key.data, key.length);
    *name_start++ = ':';

    size_t best = 0;
    uint64_t highest = 0;
    for (size_t i = 0; i < query->count; i++) {
        const char *name = query->candidates[i].name;
        char *end = mempcpy(name_start, name, strnlen(name, sizeof pair / 3));
        uint64_t weight = ring_hash_furc(slice_between(pair, end));
        if (weight > highest) {
            best = i;
            highest = weight;
        }
    }
    return hash_policy_choice(query, best);
}

const struct policy policy_rendezvous_hash = {
    .algorithm = ALGORITHM_rendezvous_hash,
    .needs = NEEDS_PROMPT | NEEDS_HASH_KEY,
    .ignores_load = true,
    .choose = choose,
};
