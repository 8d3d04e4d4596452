/* The two kinds of waiting. Private to this folder. All of it needs the scheduler's lock. */
#pragma once

#include "scheduler/scheduler.h"

static inline struct share *share_of(struct scheduler *scheduler, const struct ticket *ticket)
{
    return ticket->share ? ticket->share : &scheduler->common_share;
}

/* scheduler.c. The ticket must be in no flow. */
bool ticket_join(struct scheduler *scheduler, struct ticket *ticket, const struct flow_key *flow,
                 double turn);
void ticket_leave(struct scheduler *scheduler, struct ticket *ticket);

static inline const struct flow_key *ticket_flow(const struct ticket *ticket)
{
    return ticket->waiter.lane ? &ticket->waiter.lane->flow->key : NULL;
}

/* A step of priority is worth a fixed wait, so whoever has waited long enough goes first. */
static inline double priority_delay_s(const struct scheduler *scheduler,
                                      const struct ticket *ticket)
{
    return scheduler->options->priority_step_s * (double)ticket->priority;
}

/* queue.c */
enum wait queue_wait(struct scheduler *scheduler, struct ticket *ticket,
                     const struct flow_key *flow, enum awaited awaited, double now_s);
void queue_leave(struct scheduler *scheduler, struct ticket *ticket);

/* lines.c. The first takes the lock itself, and only for a request that waits or is overdue. */
void line_prepare(struct scheduler *scheduler, struct ticket *ticket, double now_s);
enum wait line_wait(struct scheduler *scheduler, struct ticket *ticket, struct flow_key flow,
                    enum awaited awaited, double now_s);
void line_leave(struct scheduler *scheduler, struct ticket *ticket);

/* Call one of these before a held request leaves for good. */
void line_note_served(struct ticket *ticket);
void line_note_departure(struct scheduler *scheduler, const struct ticket *ticket, double now_s);
