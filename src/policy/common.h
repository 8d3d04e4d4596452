/* Rules that several policies share. Private to this folder. */
#pragma once

#include "policy/policy.h"

/* Fewest of our requests in flight among those that hold `cached_tokens`; the first on a tie. */
size_t least_loaded(const struct policy_query *query, uint32_t cached_tokens);

/* The same among all, but ties rotate, so that an idle fleet fills all its caches. */
size_t lightest(const struct policy_query *query);

/* One that was never used, else the one with fewest recent requests; the eldest on a tie. */
size_t lowest_rate(const struct policy_query *query);

/* The session's place on production-stack's ring, or without a session id the lowest rate. */
size_t session_or_rate(const struct policy_query *query);
#define SESSION_OR_RATE_NEEDS (NEEDS_NAMED_SESSION | NEEDS_RINGS)

/* For when no candidate holds any of the prompt. */
struct choice fall_back_unmatched(const struct policy_query *query);

/* What the two hash policies hash: the session's key string, or else one made from the prompt. */
struct slice hash_policy_key(const struct policy_query *query, char storage[static 32]);
struct choice hash_policy_choice(const struct policy_query *query, size_t candidate);
