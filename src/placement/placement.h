/*
 * The one path by which a request gets a target:
 *
 *     filter -> look up -> [ read load -> ask the policy -> reserve ] -> record
 *
 * Only the part in brackets holds the lock, and it holds it so that a burst cannot herd.
 */
#pragma once

#include "base/random.h"
#include "cache/history.h"
#include "cache/holdings.h"
#include "fleet/view.h"
#include "placement/explanation.h"
#include "placement/hold.h"
#include "placement/last_turns.h"
#include "placement/lease.h"
#include "placement/quarantine.h"
#include "placement/shortlist.h"
#include "policy/policy.h"

static inline struct cache_size target_cache_size(const struct target *target)
{
    uint32_t tokens = target->capacity.tokens;
    uint32_t gpu_tokens = target->capacity.gpu_tokens;
    uint32_t memory_tokens = target->capacity.memory_tokens;
    return (struct cache_size){tokens, gpu_tokens > 0 ? MIN(gpu_tokens, tokens) : tokens,
                               MIN(memory_tokens, tokens)};
}

/* Shared by all threads. */
struct placement {
    const struct options *options;
    struct history *history;
    struct holdings *holdings;
    struct sessions *sessions;
    struct lease_table lease_table;
    struct recent_targets recent_targets;
    struct last_turns last_turns;

    _Atomic bool feeds_have_matched;
    _Atomic uint32_t
        doubt; /* Grows with each prompt that the feeds miss before their first match. */
};

/* Borrows `options`. NULL means out of memory. */
struct placement *placement_create(const struct options *options);
void placement_destroy(struct placement *placement); /* Accepts NULL. */

/* No choice is made between these two calls, so that a change to the fleet can be made whole. */
void placement_pause(struct placement *placement);
void placement_resume(struct placement *placement);

/* Any thread. Does nothing if the session is not known. */
void placement_finish_session(struct placement *placement, struct slice id);

/* One thread's working space. Starts as all zeros but for the first two. */
struct placer {
    struct placement *placement;
    struct random random;
    struct buffer space;
    uint16_t positions[TARGETS_MAX]; /* Among the candidates, by slot; stale for other targets. */
};

void placer_free(struct placer *placer);

/* What feeds say of one prompt. All zeros means that they could not be asked. */
struct exact_knowledge {
    bool known; /* Whoever is not among the matches holds none of it. */
    bool asked; /* Tokens were looked up, rather than there being nothing to find. */
    const struct exact_match *matches;
    size_t count;
    uint32_t prompt_tokens; /* Zero if unknown. */
};

struct placement_request {
    const struct pool *pool;
    enum role role;
    const struct policy *policy;
    const struct routing_key *key;
    struct exact_knowledge exact;
    bool streamed;
    double now_s;

    struct hold *hold; /* NULL if it must go at once. */

    bool prefilled; /* By another target. */
    bool is_pinned; /* The pool has been narrowed to the one engine that the request must go to. */

    /* These narrow the candidates. The pointer may be NULL. */
    bool needs_engine_id;
    unsigned makes; /* A bit for each make of engine that may take it, or zero for any. */
    const int64_t *uncached_tokens_max;
    uint32_t output_tokens_max;
    uint32_t refused_context_tokens; /* The longest context that it has proved too long for. */

    bool is_retry;
    const struct engine *const *failed; /* Compared, and never followed. */
    size_t failed_count;

    uint64_t fingerprint; /* Of the request and its role, or zero to keep no record of failures. */
    struct precedent precedent;

    struct explanation *explanation; /* May be NULL. Filled in whatever the result. */
    bool is_dry_run;                 /* It changes nothing, and the lease is not held. */
};

static inline bool placement_is_repeat(const struct placement_request *request)
{
    return request->is_retry || (request->hold && request->hold->until_s > 0);
}

/* Those that were given for the request. */
static inline struct objectives placement_objectives(const struct options *options,
                                                     const struct hold *hold)
{
    if (hold && objectives_scale_s(hold->objectives) > 0)
        return hold->objectives;
    return (struct objectives){options->ttft_objective_s, options->tpot_objective_s};
}

/* Whether the order of waiting matters, so that the request is held until an engine has time. */
static inline bool placement_keeps_order(const struct options *options, const struct hold *hold)
{
    return hold && (hold->is_shared || objectives_scale_s(placement_objectives(options, hold)) > 0);
}

enum placement_result {
    PLACEMENT_MADE,
    PLACEMENT_NO_CANDIDATE,
    PLACEMENT_FULL, /* There are candidates, and all are at their limit. */
    PLACEMENT_HELD, /* Its `hold` says why, and until when. The lease says what it would be. */
    PLACEMENT_NO_MEMORY,
};

/* Whether any target could take the request, now or once it has room. */
bool placement_has_candidate(const struct placement_request *request);

/* Whether one could take it now. */
bool placement_has_room(const struct placement *placement, const struct placement_request *request);

/* The engine has turned the prompt away, and so earns no credit for it. Later calls do nothing. */
void placement_retract(struct placement *placement, const struct policy *policy,
                       const struct routing_key *key, struct lease *lease);

enum placement_result place(struct placer *placer, const struct placement_request *request,
                            struct lease *lease);
