/*
 * The arithmetic of one tenant's quotas. What was used of a minute's quota drains away at that
 * quota's rate, so all of it may be spent in a burst. A day's quota starts again at midnight UTC.
 * Nothing here locks or reads a clock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum limit {
    LIMIT_REQUESTS_PER_MINUTE,
    LIMIT_TOKENS_PER_MINUTE,
    LIMIT_TOKENS_PER_DAY,
    LIMIT_CONCURRENT_REQUESTS,
    LIMIT_COUNT,
};

/* Zero means no limit. */
struct limits {
    int64_t of[LIMIT_COUNT];
};

/* How much is taken of each limit. */
struct spending {
    double of[LIMIT_COUNT];
};

/* Starts as all zeros. */
struct quota {
    struct spending used; /* By all replicas, as far as this one knows. */
    double updated_unix_s;
    int64_t open_requests; /* This replica's own. */

    /* With a shared store: the parts of `used` that it has not been told, and has not confirmed. */
    struct spending untold;
    struct spending unconfirmed;
    double confirmed_unix_s;
};

/* What a request is expected to use. */
struct reservation {
    uint32_t prompt_tokens;
    uint32_t output_tokens;
    double arrived_unix_s;
    bool is_batch;
    bool runs_no_model; /* So a tenant with no tokens left can still fetch or cancel a response. */
};

struct quota_refusal {
    enum limit limit; /* LIMIT_COUNT if the request fits. */
    double retry_after_s;
};

/* As the tenants file spells it. */
const char *limit_name(enum limit limit);

bool limits_are_set(const struct limits *limits);

/* Lets time pass. Call it before any of the others. */
void quota_advance(struct quota *quota, const struct limits *limits, double unix_s);

/* The prompt has to fit. One that is larger than a whole quota goes when that quota is unused. */
struct quota_refusal quota_judge(const struct quota *quota, const struct limits *limits,
                                 const struct reservation *reservation);

void quota_reserve(struct quota *quota, const struct reservation *reservation);
void quota_settle(struct quota *quota, const struct reservation *reservation, double tokens);
void quota_spend_tokens(struct quota *quota, double tokens);

/* The time until all that is used of a limit, other than that on concurrency, is back. */
double quota_reset_s(const struct quota *quota, const struct limits *limits, enum limit limit);

/* Whether other replicas may have used so much that the store should be heard first. */
bool quota_is_in_doubt(const struct quota *quota, const struct limits *limits,
                       const struct reservation *reservation);

/* The store is told `unconfirmed` after the first of these, and answers with the totals. */
void quota_begin_telling(struct quota *quota);
void quota_confirm(struct quota *quota, struct spending totals);
