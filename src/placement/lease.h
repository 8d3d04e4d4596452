/* A request's share of a target's load, from the choice until the request ends. */
#pragma once

#include "cache/history.h"
#include "placement/breaker.h"
#include "placement/failure_log.h"
#include "placement/pace.h"
#include "placement/reuse.h"
#include "policy/policy.h"

#include <pthread.h>

enum {
    BRANCH_SLOTS = 4096
};

/* The counts that all leases share. */
struct lease_table {
    pthread_mutex_t lock; /* The placement lock. It also guards every `struct load`. */
    uint64_t grants;
    const struct options *options;
    struct history *history;

    /* Requests in flight, by the block at which their longest match ended. */
    struct branch {
        uint64_t hash;
        uint32_t leases;
    } branches[BRANCH_SLOTS];

    struct failure_log failures;

    /* With --shared-state: where changes are noted, and the other replicas' branches. Else NULL. */
    struct outbox *outbox;
    struct branch *peer_branches;
    _Atomic uint32_t busy_peers; /* The other replicas that have requests in flight. */
};

/* Must stay at one address while it is held. All zeros is a lease that is not held. */
struct lease {
    struct lease_table *lease_table;
    struct target *target;
    struct decision decision;
    uint32_t prompt_tokens;
    uint32_t cached_tokens; /* As predicted. */
    bool has_doubtful_size; /* Either count is a guess, so the prefill is not timed. */
    struct reuse reuse;
    struct history_receipt receipt;
    uint64_t prompt_hash; /* Of the last block, if the history has recorded the prompt. */

    /* What the judge needs to know of the request. The lease holds a reference to the model. */
    struct model *model;
    enum role role;
    uint64_t fingerprint;
    bool is_pinned;
    bool may_be_fatal;

    /* Its holder sets these: the first two for a stream, and the last if the engine tells. */
    double first_token_s;
    uint32_t output_events;
    uint32_t output_tokens;

    bool is_last_turn;  /* Its client says that no request will follow on from it. */
    bool is_open_ended; /* The client decides how long it lasts, so that says nothing of speed. */

    struct objectives objectives; /* Its tenant's, or else the router's. */
    double arrived_s;             /* The request, at the router. */
    double granted_s;
    uint32_t backlog_tokens; /* Weighted by their positions in the prompt. */
    uint32_t company;        /* The requests in flight there when it was granted, and itself. */
    uint64_t prefilled_before_tokens; /* The part of `granted_tokens` that was done by then. */

    /* The target's `granted_tokens`, up to and with this lease's own. */
    uint64_t granted_tokens;
    bool is_shared; /* It is a tenant's. */
    bool
        keeps_order; /* It is shared, or has an objective, so that engines' queues must be short. */
    bool is_background; /* No objective applies to it. */
    bool is_flooding;   /* Its tenant asks for more than its share. */
    bool prefilling;
    bool is_trial;
    bool counts_as_adapter;
    struct branch *branch;
    uint64_t stamp; /* No later than its record in the history. */
    struct list prefill;
    struct list backlog;
    bool streamed;

    /* Only for a stream, while there is a per-token objective to plan for. */
    bool is_timed;
    bool was_stalled;
    double last_token_s;
    _Atomic uint32_t later_tokens;
    struct gaps gaps;
};

struct lease_terms {
    uint64_t branch_hash; /* Zero if nothing matched. */
    bool streamed;
    uint32_t prefill_tokens; /* What it adds to the backlog. */
    double now_s;
};

/* These need the lock. `lease` comes with its target, token counts, arrival and stamp set. */
void lease_table_grant(struct lease_table *lease_table, struct lease *lease,
                       const struct lease_terms *terms);
void lease_table_note_use(struct lease_table *lease_table, struct load *load,
                          double now_s); /* By any replica. */
uint32_t lease_table_sharers(const struct lease_table *lease_table, uint64_t branch_hash);
double lease_table_recent_requests(const struct lease_table *lease_table, struct rate *rate,
                                   double now_s);
double load_streak_tokens(const struct load *load, double now_s);
void load_drain(struct load *load, double now_s);

/* A good reply's first token has come, so the prefill is over. Later calls do nothing. */
void lease_prefilled(struct lease *lease, double now_s);

/* A reply has made progress. Takes no lock, and seldom writes to what other threads share. */
static inline void lease_progressed(const struct lease *lease, double now_s)
{
    _Atomic double *output_s = &lease->target->engine->record.output_s;
    if (now_s > atomic_load_explicit(output_s, memory_order_relaxed) + 0.1)
        atomic_store_explicit(output_s, now_s, memory_order_relaxed);
}

/* More tokens have come, for a lease that `is_timed`. Takes no lock. */
void lease_decoded(struct lease *lease, uint32_t tokens, double now_s);

/* A client has left before the end of its reply. The lease need not be held. */
void lease_table_note_departure(struct lease_table *lease_table, struct model *model,
                                const struct lease *lease, double waited_s, double now_s);

/* Gives a lease whose prefill is over another address, and leaves `from` not held. */
void lease_move(struct lease *to, struct lease *from);

/* Does nothing if the lease is not held. A failure goes to judge_failure first. */
void lease_return(struct lease *lease, enum verdict verdict, double now_s);
