#include "policy/policy.h"

#define AS_ADDRESS(name, decisions) &policy_##name,
static const struct policy *const policies[] = {POLICIES(AS_ADDRESS)};

const struct policy *policy_find(struct slice name, struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        const struct policy *policy = policies[i];
        if (slice_is(name, algorithm_name(policy->algorithm)) ||
            (policy->alias && slice_is(name, policy->alias)))
            return policy;
    }

    problem_set(problem, "unknown policy '%.*s'; the policies are",
                SLICE_PRINT(slice_first(name, 100)));
    for (size_t i = 0; i < COUNT_OF(policies); i++)
        problem_set(problem, "%s%s %s", problem->message, i > 0 ? "," : "",
                    algorithm_name(policies[i]->algorithm));
    return NULL;
}
