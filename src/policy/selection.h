/* Which policy applies to which model, as the options say. */
#pragma once

#include "policy/policy.h"

enum {
    MODEL_POLICIES_MAX = 256
};

/* Borrows the options. */
struct policy_selection {
    const struct policy *usual;
    const struct policy *of_stage[STAGE_DECODE + 1]; /* NULL where it is the usual one. */
    struct {
        struct slice model;
        const struct policy *policy;
    } exceptions[MODEL_POLICIES_MAX];
    size_t exception_count;
    unsigned needs; /* Of them all. */
};

bool policy_selection_read(struct policy_selection *selection, const struct options *options,
                           struct problem *problem);

/* Fails if a policy lacks a setting that it cannot work without. */
bool policy_selection_check(const struct policy_selection *selection, const struct options *options,
                            struct problem *problem);

/* A model's own policy comes before a stage's. */
const struct policy *policy_select(const struct policy_selection *selection, struct slice model,
                                   enum stage stage);
