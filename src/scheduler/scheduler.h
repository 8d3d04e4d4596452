/*
 * All waiting happens here: for the router's own limits, for an engine with room, and for the
 * moment that placement has planned. The scheduler does no I/O and is told the time, so the
 * simulator runs it as the live router does. Any thread may call.
 *
 * A request holds a ticket from its arrival to its end. When it cannot go on, it calls
 * scheduler_wait, and tries again once its ticket is woken or the time `until_s` has come.
 */
#pragma once

#include "base/budget.h"
#include "placement/placement.h"
#include "scheduler/flows.h"

/* Set `waiter.wake`, `hold.arrived_s` and `priority`. Must stay at one address until it ends. */
struct ticket {
    struct waiter waiter;
    struct hold hold;
    int64_t priority;

    bool has_slot;  /* Under --max-concurrent-requests. */
    double since_s; /* When its patience began, which may have been in another flow. */
    double until_s;
};

struct scheduler {
    const struct options *options;
    struct placement *placement;
    struct budget slots;

    /* How many wait within --queue-size, and how many are held outside that bound. */
    _Atomic size_t queued;
    _Atomic size_t held;

    pthread_mutex_t lock;
    struct flows flows;
    size_t queued_for_admission;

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

/* Whether another request in that flow has an earlier turn, and so must be placed first. */
bool scheduler_must_yield(struct scheduler *scheduler, const struct ticket *ticket,
                          const struct flow_key *flow);

/* What a request waits for after a placement that was not made. */
enum awaited awaited_after(enum placement_result result);

enum wait {
    WAIT_BEGUN,
    WAIT_QUEUE_FULL,
    WAIT_TOO_LONG,
    WAIT_NO_MEMORY,
};

enum wait scheduler_wait(struct scheduler *scheduler, struct ticket *ticket, struct flow_key flow,
                         enum awaited awaited, double now_s);

/* The request is going on. Does nothing if it was not waiting. */
void scheduler_stop_waiting(struct scheduler *scheduler, struct ticket *ticket);

/* The request has ended. Its ticket is not woken after this. */
void scheduler_end(struct scheduler *scheduler, struct ticket *ticket);

/* A lease has been returned. */
void scheduler_note_room(struct scheduler *scheduler);

/* An engine has come or gone, or its models, roles or health have changed. */
void scheduler_note_fleet_change(struct scheduler *scheduler);
