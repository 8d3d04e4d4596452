#include "policy/decision.h"

#include "metrics/metrics.h"

#define AS_NAME(identifier, name) name,
static const char *const kind_names[] = {DECISION_KINDS(AS_NAME)};
static const char *const reason_names[] = {REASONS(AS_NAME)};

#define AS_ALGORITHM_NAME(name, decisions) #name,
static const char *const algorithm_names[] = {"unknown", POLICIES(AS_ALGORITHM_NAME)};

/* Sets of decisions: a bit for each kind and reason. */
#define BIT_OF(kind, reason) (UINT64_C(1) << (((kind)-DECISION_PRIMARY) * REASON_COUNT + (reason)))
#define PRIMARY(reason) BIT_OF(DECISION_PRIMARY, REASON_##reason)
#define FALLBACK(reason) BIT_OF(DECISION_FALLBACK, REASON_##reason)
_Static_assert((DECISION_KIND_COUNT - DECISION_PRIMARY) * REASON_COUNT <= 64, "a set is one word");

bool decision_is_legal(struct decision decision)
{
#define AS_DECISIONS(name, decisions) [ALGORITHM_##name] = (decisions),
    static const uint64_t own[ALGORITHM_COUNT] = {POLICIES(AS_DECISIONS)};
    static const uint64_t anyones =
        PRIMARY(PREFILL) | PRIMARY(DECODE) | FALLBACK(PREFILL) | FALLBACK(DECODE) |
        PRIMARY(REQUESTED_ENDPOINT) | PRIMARY(MODEL_WEIGHT) | FALLBACK(MODEL_UNAVAILABLE) |
        FALLBACK(MODEL_OVERLOADED) | BIT_OF(DECISION_RETRY, REASON_BACKEND_ERROR);

    return decision.algorithm > ALGORITHM_UNKNOWN && decision.algorithm < ALGORITHM_COUNT &&
           decision.kind > DECISION_UNKNOWN && decision.kind < DECISION_KIND_COUNT &&
           decision.reason < REASON_COUNT &&
           (own[decision.algorithm] | anyones) & BIT_OF(decision.kind, decision.reason);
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
