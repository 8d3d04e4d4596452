/*
 * A policy is a pure function from candidates to a choice: no I/O, no clock and no state. It runs
 * under the placement lock, so it should do little more than one pass over the candidates.
 */
#pragma once

#include "base/problem.h"
#include "base/slice.h"
#include "policy/decision.h"

/* An available target. Candidates come in order of URL, and there is at least one. */
struct candidate {
    uint32_t cached_tokens;

    /* These include an estimate of what other clients have sent it. */
    uint32_t in_flight;
    double backlog_tokens;
    double context_tokens;

    uint64_t last_used; /* Larger is more recent. */
};

/* How far into the prompt the longest match reaches. */
enum match_depth {
    MATCH_PREAMBLE,     /* Not to the end of the first user message. */
    MATCH_OPENING,      /* Through that message, which is the last. */
    MATCH_CONVERSATION, /* Through that message, and more follow. */
};

struct policy_query {
    const struct candidate *candidates;
    size_t count;

    uint32_t prompt_tokens;
    uint32_t longest_match_tokens;
    enum match_depth match_depth;
    uint32_t sharers; /* Requests in flight whose longest match ended at the same block. */

    uint64_t turn; /* Earlier placements for this model. */
};

struct choice {
    size_t candidate;
    enum decision_kind kind;
    enum reason reason;
};

struct policy {
    enum algorithm algorithm;
    const char *alias; /* Another spelling of its name, or NULL. */
    struct choice (*choose)(const struct policy_query *query);
};

/* One row for each file in this folder that defines a `policy_NAME`. */
#define POLICIES(X) X(least_delay) X(roundrobin)

#define AS_DECLARATION(name) extern const struct policy policy_##name;
POLICIES(AS_DECLARATION)
#undef AS_DECLARATION

/* NULL means that `problem` is set, and lists the policies. */
const struct policy *policy_find(struct slice name, struct problem *problem);
