/*
 * A policy is a pure function from candidates to a choice: no I/O, no clock and no state. It runs
 * under the placement lock, so it should do little more than one pass over the candidates.
 */
#pragma once

#include "config/options.h"
#include "key/needs.h"
#include "key/routing_key.h"
#include "policy/decision.h"

/* An available target. Candidates come in order of name, and there is at least one. */
struct candidate {
    const char *name;
    const struct rings *rings; /* With NEEDS_RINGS. */
    uint64_t joined;           /* Smaller is earlier. */
    uint32_t cached_tokens;
    uint32_t doubtful_tokens; /* Beyond the longest match: evicted, by a guess at its size. */

    /* The parts of `cached_tokens` that lie in the host's memory, and on a disk or a server. */
    uint32_t host_tokens;
    uint32_t storage_tokens;

    /* For least_delay. See placement/cache_room.c. */
    uint32_t crowding_tokens; /* Those that the prompt would evict while they are worth keeping. */
    uint32_t cramped_tokens;  /* Its advantage that is void because another cache is far emptier. */

    /* Only for an adapter, on an engine that has more adapters than slots for them. */
    bool takes_adapter_slot;
    uint32_t adapters_ahead; /* How many must finish there before a slot is free. */

    /* These include an estimate of what other clients have sent it. */
    uint32_t in_flight;
    double backlog_tokens;
    double context_tokens;

    /* The parts of `in_flight` and `backlog_tokens` that are a charge for recent failures. */
    uint32_t failure_requests;
    double failure_tokens;

    uint32_t unseen_tokens; /* A charge for what other replicas may be placing on it just now. */

    double token_s;       /* What it takes to prefill a token. */
    double wait_s;        /* Its backlog's time; if the policy `plans`, less what has passed. */
    double streak_tokens; /* Prefilled with too few breaks. Zero unless the policy `plans`. */

    /* Only if there is an objective, and the policy `plans`. */
    double held_s; /* Of other requests' prefills, that are being held for it. */
    double ttft_s; /* This request's, if it went there now. */
    double harm;   /* How many replies it would push past the per-token objective. */

    double window_share; /* From one up, it would only queue a request. Mostly left at zero. */
    double newness;      /* From 1, when it has just joined or recovered, down to 0. */
    uint32_t own_in_flight;
    uint32_t prefilling;    /* Those of our own that make up the backlog. */
    double recent_requests; /* Within --request-stats-window. */
    uint64_t last_used;     /* Larger is more recent, and zero is never. */

    /* With NEEDS_SESSION_TABLE: how many it has, and whether the request's is one of them. */
    uint32_t sessions;
    bool has_session;
};

/* How far into the prompt the longest match reaches. */
enum match_depth {
    MATCH_PREAMBLE,     /* Not to the end of the first user message. */
    MATCH_OPENING,      /* Through that message, which is the last. */
    MATCH_CONVERSATION, /* Through that message, and more follow. */
};

/* What is being asked of the target. */
enum stage {
    STAGE_WHOLE,
    STAGE_PREFILL,
    STAGE_DECODE,
};

/* The time to first token, and for each later token, that placement plans for. Either may be zero.
 */
struct objectives {
    double ttft_s;
    double tpot_s;
};

/* The first of them, or a stand-in if only the other is given. */
static inline double objectives_scale_s(struct objectives objectives)
{
    return objectives.ttft_s > 0 ? objectives.ttft_s : 50 * objectives.tpot_s;
}

struct policy_query {
    enum stage stage;
    const struct options *options;
    struct objectives objectives;
    const struct routing_key *key;
    const struct candidate *candidates;
    size_t count;

    uint32_t prompt_tokens;
    double tokens_per_byte;
    double length_weight; /* What each earlier token of a prompt adds to a token's cost. */
    uint32_t longest_match_tokens;
    uint32_t holders; /* Of that match. */
    enum match_depth match_depth;
    uint32_t sharers;         /* Requests in flight whose longest match ended at the same block. */
    bool held_elsewhere;      /* A feed reports a holder that is not a candidate. */
    uint32_t adapter_sharers; /* Requests in flight for its adapter, on each engine that runs it. */

    uint64_t turn; /* Earlier choices for this pool whose reason was REASON_ROUND_ROBIN. */
    uint64_t random;

    /* NULL, or room for `count`. A policy that `has_costs` leaves each candidate's there. */
    double *costs_s;
};

/* The prefill that would take as long as bringing the candidate's cached tokens to its GPU. */
static inline double candidate_reload_tokens(const struct candidate *candidate)
{
    return 0.05 * candidate->host_tokens + 0.25 * candidate->storage_tokens;
}

/* The work of prefilling the last `tokens` of the prompt, in tokens at the start of a prompt. */
static inline double prefill_work_tokens(const struct policy_query *query, double tokens)
{
    return tokens * (1 + query->length_weight * (query->prompt_tokens - tokens / 2));
}

static inline double candidate_prefill_s(const struct policy_query *query,
                                         const struct candidate *candidate)
{
    double work = prefill_work_tokens(query, query->prompt_tokens - candidate->cached_tokens);
    return (work + candidate_reload_tokens(candidate)) * candidate->token_s;
}

struct choice {
    size_t candidate;
    enum decision_kind kind;
    enum reason reason;
};

struct policy {
    enum algorithm algorithm;
    const char *alias; /* Another spelling of its name, or NULL. */
    unsigned needs;
    bool takes_shortlist; /* In a large fleet: likely holders and a random few, in no order. */
    bool ignores_load;    /* It is then asked before the lock is taken. */
    bool has_costs;       /* In seconds of weighted delay, to the request and to others. */
    bool plans;           /* For the operator's objectives, so that its requests may be held. */
    struct choice (*choose)(const struct policy_query *query);
};

#define AS_DECLARATION(name, decisions) extern const struct policy policy_##name;
POLICIES(AS_DECLARATION)
#undef AS_DECLARATION

/* NULL means that `problem` is set, and lists the policies. */
const struct policy *policy_find(struct slice name, struct problem *problem);
