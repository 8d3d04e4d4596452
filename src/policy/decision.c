#include "policy/decision.h"

#include "metrics/metrics.h"

#define AS_NAME(identifier, name) name,
static const char *const algorithm_names[] = {ALGORITHMS(AS_NAME)};
static const char *const kind_names[] = {DECISION_KINDS(AS_NAME)};
static const char *const reason_names[] = {REASONS(AS_NAME)};

#define OF(algorithm) (1U << ALGORITHM_##algorithm)
#define HASHES (OF(CONSISTENT_HASH) | OF(RENDEZVOUS_HASH))
#define ANY (~OF(UNKNOWN))

/* Every legal triple. */
static const struct {
    uint32_t algorithms;
    enum decision_kind kind;
    enum reason reason;
} legal[] = {
    {OF(LEAST_DELAY) | OF(KVAWARE) | OF(CACHE_AWARE), DECISION_PRIMARY, REASON_CACHE_HIT},
    {OF(LEAST_DELAY) | OF(LOADAWARE) | OF(POWER_OF_TWO), DECISION_PRIMARY, REASON_LOAD_AWARE},
    {OF(CACHE_AWARE), DECISION_FALLBACK, REASON_LOAD_AWARE},
    {OF(ROUNDROBIN), DECISION_PRIMARY, REASON_ROUND_ROBIN},
    {OF(RANDOM), DECISION_PRIMARY, REASON_RANDOM},
    {OF(SESSION) | HASHES | OF(CACHE_AWARE), DECISION_PRIMARY, REASON_SESSION_AFFINITY},
    {OF(SESSION) | HASHES, DECISION_FALLBACK, REASON_MISSING_SESSION},
    {OF(STICKY_LEAST_LOADED), DECISION_PRIMARY, REASON_SESSION_AFFINITY},
    {OF(STICKY_LEAST_LOADED), DECISION_PRIMARY, REASON_LOAD_AWARE},
    {OF(STICKY_LEAST_LOADED), DECISION_FALLBACK, REASON_MISSING_SESSION},
    {OF(PREFIXAWARE), DECISION_PRIMARY, REASON_PREFIX_MATCH},
    {OF(KVAWARE) | OF(LOADAWARE) | OF(CACHE_AWARE), DECISION_FALLBACK, REASON_NO_CACHE_MATCH},
    {OF(KVAWARE) | OF(LOADAWARE), DECISION_FALLBACK, REASON_NO_LIVE_HOLDER},
    {OF(KVAWARE) | OF(PREFIXAWARE) | OF(CACHE_AWARE), DECISION_FALLBACK, REASON_BELOW_THRESHOLD},
    {OF(PRIORITY), DECISION_PRIMARY, REASON_PRIORITY},
    {OF(PRIORITY), DECISION_FALLBACK, REASON_ROUND_ROBIN},
    {ANY, DECISION_PRIMARY, REASON_PREFILL},
    {ANY, DECISION_PRIMARY, REASON_DECODE},
    {ANY, DECISION_FALLBACK, REASON_PREFILL},
    {ANY, DECISION_FALLBACK, REASON_DECODE},
    {ANY, DECISION_PRIMARY, REASON_REQUESTED_ENDPOINT},
    {ANY, DECISION_RETRY, REASON_BACKEND_ERROR},
};

bool decision_is_legal(struct decision decision)
{
    if ((unsigned)decision.algorithm >= ALGORITHM_COUNT)
        return false;
    for (size_t i = 0; i < COUNT_OF(legal); i++) {
        if (legal[i].algorithms >> decision.algorithm & 1 && legal[i].kind == decision.kind &&
            legal[i].reason == decision.reason)
            return true;
    }
    return false;
}

void decision_count(struct decision decision)
{
    if (!decision_is_legal(decision))
        decision = (struct decision){ALGORITHM_UNKNOWN, DECISION_UNKNOWN, REASON_UNKNOWN};
    metrics_count(METRIC_ROUTING_DECISIONS,
                  LABELS(algorithm_name(decision.algorithm), decision_kind_name(decision.kind),
                         reason_name(decision.reason)));
}

const char *algorithm_name(enum algorithm algorithm)
{
    return algorithm_names[algorithm];
}

const char *decision_kind_name(enum decision_kind kind)
{
    return kind_names[kind];
}

const char *reason_name(enum reason reason)
{
    return reason_names[reason];
}
