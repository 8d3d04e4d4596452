/* Why a request went where it did. The names are metric labels, so the lists are closed. */
#pragma once

#include "policy/table.h"

#include <stdbool.h>
#include <stdint.h>

/* clang-format off */
#define DECISION_KINDS(X) \
    X(UNKNOWN, "unknown") \
    X(PRIMARY, "primary") \
    X(FALLBACK, "fallback") \
    X(RETRY, "retry")

#define REASONS(X) \
    X(UNKNOWN, "unknown") \
    X(ROUND_ROBIN, "round_robin") \
    X(SESSION_AFFINITY, "session_affinity") \
    X(MISSING_SESSION, "missing_session") \
    X(CACHE_HIT, "cache_hit") \
    X(NO_CACHE_MATCH, "no_cache_match") \
    X(NO_LIVE_HOLDER, "no_live_holder") \
    X(BELOW_THRESHOLD, "below_threshold") \
    X(LOAD_AWARE, "load_aware") \
    X(PREFIX_MATCH, "prefix_match") \
    X(PRIORITY, "priority") \
    X(RANDOM, "random") \
    X(PREFILL, "prefill") \
    X(DECODE, "decode") \
    X(REQUESTED_ENDPOINT, "requested_endpoint") \
    X(MODEL_WEIGHT, "model_weight") \
    X(MODEL_UNAVAILABLE, "model_unavailable") \
    X(MODEL_OVERLOADED, "model_overloaded") \
    X(BACKEND_ERROR, "backend_error")

#define AS_ALGORITHM(name, decisions) ALGORITHM_##name,
#define AS_KIND(identifier, name) DECISION_##identifier,
#define AS_REASON(identifier, name) REASON_##identifier,
enum algorithm { ALGORITHM_UNKNOWN, POLICIES(AS_ALGORITHM) ALGORITHM_COUNT };
enum decision_kind { DECISION_KINDS(AS_KIND) DECISION_KIND_COUNT };
enum reason { REASONS(AS_REASON) REASON_COUNT };
/* clang-format on */

struct decision {
    enum algorithm algorithm;
    enum decision_kind kind;
    enum reason reason;
    enum reason policy_reason; /* Why the policy chose the engine, whatever `reason` came to say. */
};

bool decision_is_legal(struct decision decision);

/* Adds one to vllm:routing_decisions_total; an illegal triple counts as unknown in all three. */
void decision_count(struct decision decision);

const char *algorithm_name(enum algorithm algorithm);
const char *decision_kind_name(enum decision_kind kind);
const char *reason_name(enum reason reason);
