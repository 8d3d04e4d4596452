/* Why a placement came out as it did. Its targets are borrowed from the pool. */
#pragma once

#include "fleet/engine.h"
#include "policy/decision.h"

/* clang-format off */
#define EXCLUSIONS(X) \
    X(NONE, NULL) \
    X(UNHEALTHY, "unhealthy") \
    X(DRAINED, "drained") \
    X(ASLEEP, "asleep") \
    X(BREAKER, "breaker_open") \
    X(UNREACHABLE, "unreachable") \
    X(FAILED, "failed_this_request") \
    X(AVOIDED, "avoided_after_failure") \
    X(SHORT_CONTEXT, "context_too_short") \
    X(MAKE, "cannot_continue") \
    X(NO_ENGINE_ID, "bootstrap_pending") \
    X(FULL, "at_request_limit") \
    X(ROLE, "other_role") \
    X(HOLDS_TOO_LITTLE, "holds_too_little") \
    X(NOT_SHORTLISTED, "not_shortlisted") \
    X(MODEL, "other_model")

#define AS_EXCLUSION(identifier, name) EXCLUSION_##identifier,
enum exclusion { EXCLUSIONS(AS_EXCLUSION) EXCLUSION_COUNT };
/* clang-format on */

enum {
    WEIGHED_MAX = 4,
    LEFT_OUT_MAX = 8
};

struct weighed_target {
    const struct target *target;
    const char *source; /* Of `cached_tokens`; NULL if it is not known to hold any. */
    uint32_t cached_tokens;
    uint32_t in_flight;
    uint32_t unseen_tokens;
    uint32_t failure_requests; /* These two are the charge for failures, apart from the load. */
    uint32_t failure_tokens;
    double backlog_tokens; /* These two are NAN if the policy has no use for them. */
    double cost_s;
};

struct excluded_target {
    const struct target *target;
    enum exclusion exclusion;
};

struct explanation {
    struct decision decision;
    bool was_looked_up; /* If not, what the weighed targets hold is unknown. */
    uint32_t prompt_tokens;
    uint32_t candidate_count;
    uint32_t excluded[EXCLUSION_COUNT];

    uint32_t weighed_count;
    uint32_t left_out_count;
    struct weighed_target weighed[WEIGHED_MAX];    /* The chosen one, and then the next best. */
    struct excluded_target left_out[LEFT_OUT_MAX]; /* The first of those that were left out. */
};

const char *exclusion_name(enum exclusion exclusion);
