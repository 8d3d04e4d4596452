/*
 * Every policy: its name, for which a file in this folder defines `policy_NAME`, and the decisions
 * that it may give. Besides those, any policy's dispatch may be a leg, a pin, a retry or a
 * model route's choice.
 */
#pragma once

/* clang-format off */
#define POLICIES(X) \
    X(least_delay, PRIMARY(CACHE_HIT) | PRIMARY(LOAD_AWARE)) \
    X(roundrobin, PRIMARY(ROUND_ROBIN)) \
    X(session, PRIMARY(SESSION_AFFINITY) | FALLBACK(MISSING_SESSION)) \
    X(prefixaware, PRIMARY(PREFIX_MATCH) | FALLBACK(BELOW_THRESHOLD)) \
    X(kvaware, PRIMARY(CACHE_HIT) | FALLBACK(NO_CACHE_MATCH) | FALLBACK(NO_LIVE_HOLDER) | \
               FALLBACK(BELOW_THRESHOLD)) \
    X(loadaware, PRIMARY(LOAD_AWARE) | FALLBACK(NO_CACHE_MATCH) | FALLBACK(NO_LIVE_HOLDER)) \
    X(priority, PRIMARY(PRIORITY) | FALLBACK(ROUND_ROBIN)) \
    X(random, PRIMARY(RANDOM)) \
    X(power_of_two, PRIMARY(LOAD_AWARE)) \
    X(consistent_hash, PRIMARY(SESSION_AFFINITY) | FALLBACK(MISSING_SESSION)) \
    X(rendezvous_hash, PRIMARY(SESSION_AFFINITY) | FALLBACK(MISSING_SESSION)) \
    X(sticky_least_loaded, PRIMARY(SESSION_AFFINITY) | PRIMARY(LOAD_AWARE) | \
                           FALLBACK(MISSING_SESSION)) \
    X(cache_aware, PRIMARY(CACHE_HIT) | PRIMARY(SESSION_AFFINITY) | FALLBACK(LOAD_AWARE) | \
                   FALLBACK(NO_CACHE_MATCH) | FALLBACK(BELOW_THRESHOLD)) \
    X(disaggregated_prefill, 0) \
    X(disaggregated_prefill_orchestrated, 0)
/* clang-format on */
