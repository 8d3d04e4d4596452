#include "policy/common.h"

#include "policy/rings.h"

#include <inttypes.h>
#include <stdio.h>

size_t least_loaded(const struct policy_query *query, uint32_t cached_tokens)
{
    size_t best = 0;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < query->count; i++) {
        const struct candidate *candidate = &query->candidates[i];
        if (candidate->cached_tokens >= cached_tokens && candidate->own_in_flight < least) {
            best = i;
            least = candidate->own_in_flight;
        }
    }
    return best;
}

size_t lightest(const struct policy_query *query)
{
    const struct candidate *best = &query->candidates[least_loaded(query, 0)];
    for (size_t i = 0; i < query->count; i++) {
        const struct candidate *other = &query->candidates[i];
        if (other->own_in_flight == best->own_in_flight && other->last_used < best->last_used)
            best = other;
    }
    return (size_t)(best - query->candidates);
}

static double rate(const struct candidate *candidate)
{
    return candidate->last_used == 0 ? -1 : candidate->recent_requests;
}

size_t lowest_rate(const struct policy_query *query)
{
    const struct candidate *best = query->candidates;
    for (const struct candidate *other = best + 1; other < query->candidates + query->count;
         other++) {
        if (rate(other) < rate(best) || (rate(other) == rate(best) && other->joined < best->joined))
            best = other;
    }
    return (size_t)(best - query->candidates);
}

size_t session_or_rate(const struct policy_query *query)
{
    const struct session *session = &query->key->session;

    /* On this ring a key belongs to the first point strictly above it. */
    return session->has_named ? ring_owner(query, RING_MD5, session->named_point + 1)
                              : lowest_rate(query);
}

struct choice fall_back_unmatched(const struct policy_query *query)
{
    return (struct choice){session_or_rate(query), DECISION_FALLBACK,
                           query->held_elsewhere ? REASON_NO_LIVE_HOLDER : REASON_NO_CACHE_MATCH};
}

struct slice hash_policy_key(const struct policy_query *query, char storage[static 32])
{
    const struct routing_key *key = query->key;
    if (key->session.hash_key.length > 0)
        return buffer_slice(&key->session.hash_key);
    if (key->opening_count == 0)
        return SLICE("request:");

    /* Every turn of a chat has the same opening. */
    snprintf(storage, 32, "request_hash:%016" PRIx64, key->blocks[key->opening_count - 1].hash);
    return slice_of(storage);
}

struct choice hash_policy_choice(const struct policy_query *query, size_t candidate)
{
    if (query->key->session.hash_key.length > 0)
        return (struct choice){candidate, DECISION_PRIMARY, REASON_SESSION_AFFINITY};
    return (struct choice){candidate, DECISION_FALLBACK, REASON_MISSING_SESSION};
}
