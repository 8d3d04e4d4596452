#pragma once

/* How a request can end: identifier, `error_type` label, and status if the router has to answer. */
/* clang-format off */
#define OUTCOMES(X) \
    X(SUCCESS, NULL, 200) \
    X(ENGINE_REFUSAL, "non_retryable_error", 0) \
    X(CLIENT_LEFT, "client_closed", 0) \
    X(INVALID, "invalid_request", 400) \
    X(FORBIDDEN, "denied", 403) \
    X(UNKNOWN_MODEL, "model_not_found", 404) \
    X(NOT_FOUND, "denied", 404) \
    X(TOO_LARGE, "invalid_request", 413) \
    X(UNSUPPORTED, "invalid_request", 415) \
    X(QUARANTINED, "quarantined", 422) \
    X(THROTTLED, "rate_limited", 429) \
    X(ENGINE_FAILURE, "backend_error", 502) \
    X(NO_ENGINE, "no_available_workers", 503) \
    X(OVERLOADED, "overloaded", 503) \
    X(EXHAUSTED, "router_exhausted", 503) \
    X(TIMEOUT, "timeout", 504)

#define AS_OUTCOME(identifier, label, status) OUTCOME_##identifier,
enum outcome { OUTCOMES(AS_OUTCOME) };
/* clang-format on */

struct ending {
    enum outcome outcome;
    const char *error_type; /* NULL on success. */
    int own_status;         /* Zero where it is never the router's to answer. */
};

static inline const char *ending_name(struct ending ending)
{
    return ending.error_type ? ending.error_type : "success";
}

static inline struct ending ending_of(enum outcome outcome)
{
#define AS_ENDING(identifier, label, status) {OUTCOME_##identifier, label, status},
    static const struct ending endings[] = {OUTCOMES(AS_ENDING)};
    return endings[outcome];
}

/* For an upstream's reply, or an error event, of that status. */
static inline enum outcome outcome_of_status(int status)
{
    if (status < 300)
        return OUTCOME_SUCCESS;
    return status < 500 ? OUTCOME_ENGINE_REFUSAL : OUTCOME_ENGINE_FAILURE;
}
