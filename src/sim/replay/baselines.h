/* Published rules that the router does not offer, for the simulator to compare with. */
#pragma once

#include "policy/policy.h"

/* A baseline, or one of the router's policies. NULL means that `problem` is set. */
const struct policy *baseline_or_policy_find(struct slice name, struct problem *problem);

/* It stands in for the whole router, and needs a fleet that stays as it is. */
extern const struct policy baseline_session_gate;
