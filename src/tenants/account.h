/* A request reserves a part of its tenant's quotas, and settles when it ends, on any worker. */
#pragma once

#include "tenants/registry.h"

/* What a request has used in the end. */
struct charge {
    uint32_t prompt_tokens;
    uint32_t cached_tokens; /* A part of the prompt's. */
    uint32_t output_tokens;
    bool is_estimate; /* The engine did not count all of it. */
};

enum admission {
    ADMISSION_GRANTED,
    ADMISSION_REFUSED,
    ADMISSION_IN_DOUBT, /* The shared store is being asked, so try again in a moment. */
};

enum admission account_reserve(struct tenants *tenants, struct tenant *tenant,
                               const struct reservation *reservation,
                               struct quota_refusal *refusal);

/* Once for each reservation that was granted. `model` becomes a metric's label. */
void account_settle(struct tenants *tenants, struct tenant *tenant,
                    const struct reservation *reservation, const char *model, struct charge charge);

/* For what a request has used while it stays open. Its settlement must then leave that out. */
void account_charge(struct tenants *tenants, struct tenant *tenant, const char *model,
                    struct charge charge);

/* Appends the x-ratelimit header lines of OpenAI's API, for the limits that the tenant has. */
void account_write_headers(struct tenant *tenant, struct buffer *headers);

#define RATE_LIMIT_HEADERS                                                                        \
    "x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests", \
        "x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"
