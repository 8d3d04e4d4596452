/*
 * All waiting happens here. A request is *queued* for the router's own limits or for an engine, and
 * is *held* where placement finds that it is better off in the router. The scheduler does no I/O
 * and is told the time, so the simulator runs it as the live router does. Any thread may call.
 *
 * A request holds a ticket from its arrival to its end. When it cannot go on, it calls
 * scheduler_wait, and tries again once its ticket is woken or the time `until_s` has come.
 */
#pragma once

#include "base/budget.h"
#include "placement/placement.h"
#include "scheduler/flows.h"

/*
 * Set `waiter.wake`, the first group of `hold`, and the group below. Must stay at one address until
 * it ends.
 */
struct ticket {
    struct waiter waiter;
    struct hold hold;

    int64_t priority;
    uint64_t fingerprint; /* Equal for a client's retries, or zero. */
    struct share *share;  /* NULL unless `hold.is_shared`. */

    bool has_slot;     /* Under --max-concurrent-requests. */
    bool is_displaced; /* A more deserving request has taken its room in the queue. */
    double since_s;    /* When its patience began, which may have been in another flow. */
    double until_s;

    /* Only while it is held. */
    double head_start_s; /* How long the client's earlier tries waited. */
    bool is_overdue;
    struct lateness {
        double since_s; /* Zero unless it counts among its lane's late requests. */
        uint32_t ahead;
        uint64_t served_before;
    } lateness;

    double retry_after_s; /* After a refusal: when there may be room. Zero if unknown. */
};

enum {
    DEPARTURES_MAX = 4096
};

struct scheduler {
    const struct options *options;
    struct placement *placement;
    struct budget slots;
    const struct budget *bodies; /* May be NULL. Holds end when this is nearly used up. */
    _Atomic bool is_stopping;

    /* How many wait within --queue-size, and how many are held outside that bound. */
    _Atomic size_t queued;
    _Atomic size_t held;

    pthread_mutex_t lock;
    struct flows flows;
    _Atomic size_t queued_for_admission;
    _Atomic size_t queued_in_batches;
    struct share common_share; /* Of all requests that have none. */
    struct sharing sharing;
    size_t waiting_in_foreground;

    /* Held requests that left unserved, by their fingerprints. */
    struct departure {
        uint64_t fingerprint;
        double waited_since_s;
        double left_s;
    } departures[DEPARTURES_MAX];

    /* The bucket of the rate limit. */
    double tokens;
    double filled_s;
};

/* Borrows `placement`, and its options. */
void scheduler_init(struct scheduler *scheduler, struct placement *placement);

/* After a reload, while no other thread is calling. */
void scheduler_follow_options(struct scheduler *scheduler);

/* Takes a slot, and a token from the rate limit, unless the request has to wait for admission. */
bool scheduler_admit(struct scheduler *scheduler, struct ticket *ticket, double now_s);

/* For an admitted request, which may have given up its slot to wait. */
bool scheduler_regain_slot(struct scheduler *scheduler, struct ticket *ticket);

/* Whether another request that is queued in that flow comes earlier, and must be placed first. */
bool scheduler_must_yield(struct scheduler *scheduler, const struct ticket *ticket,
                          const struct flow_key *flow);

/* Calls place() on the ticket's terms, and charges its share. */
enum placement_result scheduler_place(struct scheduler *scheduler, struct ticket *ticket,
                                      struct placer *placer,
                                      const struct placement_request *request, struct lease *lease);

/* What a request waits for after a placement that was not made. */
enum awaited awaited_after(const struct ticket *ticket, enum placement_result result);

enum wait {
    WAIT_BEGUN,
    WAIT_QUEUE_FULL,
    WAIT_TOO_LONG,
    WAIT_OVER_SHARE, /* Its hold is at an end, and sending it would take other tenants' room. */
    WAIT_NO_MEMORY,
};

enum wait scheduler_wait(struct scheduler *scheduler, struct ticket *ticket, struct flow_key flow,
                         enum awaited awaited, double now_s);

/* Whether a held request will evidently reach --queue-timeout-secs before its turn. */
bool scheduler_foresees_refusal(struct scheduler *scheduler, struct ticket *ticket, double now_s);

/* The request is going on. Does nothing if it was not waiting. */
void scheduler_stop_waiting(struct scheduler *scheduler, struct ticket *ticket, double now_s);

/* The request has ended. Its ticket is not woken after this. */
void scheduler_end(struct scheduler *scheduler, struct ticket *ticket, double now_s);

/* Charges the ticket's share for the output of a reply. */
void scheduler_charge_output(struct scheduler *scheduler, const struct ticket *ticket,
                             const struct model *model, uint32_t output_tokens);

/* A lease has been returned, or has had its first token. */
void scheduler_note_room(struct scheduler *scheduler);

/* An engine has come or gone, or its models, roles or health have changed. */
void scheduler_note_fleet_change(struct scheduler *scheduler);

/* The router is stopping, so whatever is held goes now, and nothing more is held. */
void scheduler_end_holds(struct scheduler *scheduler);
