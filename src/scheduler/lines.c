/* The lines in which held requests wait, and the limits that end a hold. */
#include "scheduler/waiting.h"

#include <math.h>

/* Holds end once the bodies in memory take this share of their budget. */
static const double bodies_share_max = 0.8;

/* A hold leaves the engine this share of --request-timeout-secs. */
static const double request_timeout_share = 0.5;

/* A client that comes back within this time keeps its place. */
static const double retry_window_s = 120;

/*
 * A line's speed is measured over a few seconds, so it is credited with this many more requests
 * than it served. A line that has already refused some gets less benefit of the doubt.
 */
static const double doubt_requests = 2;
static const double doubt_after_refusal = 0.1;

/* OpenAI's clients ignore a longer Retry-After. */
static const double retry_after_max_s = 60;

static double hold_end_s(const struct scheduler *scheduler, const struct ticket *ticket)
{
    const struct options *options = scheduler->options;
    if (ticket->hold.is_batch)
        return INFINITY;
    return ticket->hold.arrived_s +
           MIN(options->hold_max_s, request_timeout_share * options->request_timeout_s);
}

/* With an objective, the excess is refused. Without one, and in the background, nothing is. */
static double refusal_s(const struct scheduler *scheduler, const struct ticket *ticket)
{
    const struct options *options = scheduler->options;
    bool is_excess = ticket->hold.reason == HOLD_BUSY || ticket->hold.reason == HOLD_CACHE;
    return is_excess && objectives_scale_s(placement_objectives(options, &ticket->hold)) > 0
               ? ticket->hold.arrived_s + options->queue_timeout_s
               : (double)INFINITY;
}

static bool is_short_of_memory(const struct budget *bodies)
{
    return bodies && (double)bodies->used > bodies_share_max * (double)bodies->limit;
}

void line_prepare(struct scheduler *scheduler, struct ticket *ticket, double now_s)
{
    struct hold *hold = &ticket->hold;
    ticket->is_overdue = !hold->is_batch && (now_s >= hold_end_s(scheduler, ticket) ||
                                             is_short_of_memory(scheduler->bodies));
    hold->must_go = !hold->is_batch && (ticket->is_overdue || scheduler->is_stopping);
    hold->first_in = HOLD_NONE;
    hold->is_flooding = false;
    if (!ticket->waiter.lane && !(ticket->share && scheduler->held > HARMLESS_WAITING))
        return;

    pthread_mutex_lock(&scheduler->lock);
    const struct flow_key *flow = ticket_flow(ticket);
    if (flow && flows_first(&scheduler->flows, flow) == &ticket->waiter)
        hold->first_in = flow->hold;

    /* A flood that went on to the engines would hold up every other tenant there. */
    hold->is_flooding = ticket->share && ticket->share->held > HARMLESS_WAITING &&
                        sharing_is_contested(&scheduler->sharing, ticket->share, now_s);
    if (hold->is_flooding && hold->reason != HOLD_CACHE && hold->reason != HOLD_PLANNED &&
        !scheduler->is_stopping && scheduler->options->hold_max_s > 0)
        hold->must_go = false;
    pthread_mutex_unlock(&scheduler->lock);
}

/* Placement makes newcomers yield to a model's lines, so those for a single engine count apart. */
static void count_held(struct scheduler *scheduler, struct ticket *ticket, int change)
{
    const struct flow_key *flow = ticket_flow(ticket);
    scheduler->held += (size_t)change;
    share_of(scheduler, ticket)->held += (uint32_t)change;
    flow->model->held += (size_t)change;
    if (flow->kind == FLOW_MODEL)
        flow->model->traffic.held[flow->hold] += (uint32_t)change;
    else
        flow->model->traffic.held_apart[flow->hold] += (uint32_t)change;
}

void line_leave(struct scheduler *scheduler, struct ticket *ticket)
{
    count_held(scheduler, ticket, -1);
    ticket->waiter.lane->late_count -= ticket->lateness.since_s > 0;
    ticket->lateness = (struct lateness){0};
}

void line_note_served(struct ticket *ticket)
{
    ticket->waiter.lane->late_served += ticket->lateness.since_s > 0;
}

void line_note_departure(struct scheduler *scheduler, const struct ticket *ticket, double now_s)
{
    scheduler->departures[ticket->fingerprint % DEPARTURES_MAX] = (struct departure){
        ticket->fingerprint, ticket->hold.arrived_s - ticket->head_start_s, now_s};
}

static void recall_departure(struct scheduler *scheduler, struct ticket *ticket)
{
    struct departure *departure = &scheduler->departures[ticket->fingerprint % DEPARTURES_MAX];
    if (ticket->fingerprint == 0 || departure->fingerprint != ticket->fingerprint ||
        ticket->hold.arrived_s - departure->left_s > retry_window_s)
        return;
    ticket->head_start_s = MAX(ticket->hold.arrived_s - departure->waited_since_s, 0);
    departure->fingerprint = 0;
}

/* The late requests that the ticket's lane serves in a second. */
static double late_per_s(const struct ticket *ticket, double now_s)
{
    const struct lane *lane = ticket->waiter.lane;
    double served = (double)(lane->late_served - ticket->lateness.served_before);
    return (served + (lane->has_refused ? doubt_after_refusal : doubt_requests)) /
           MAX(now_s - ticket->lateness.since_s, 1e-3);
}

/* There is room again once the late requests that wait now have gone, served or not. */
static void refuse(const struct scheduler *scheduler, struct ticket *ticket, double now_s)
{
    double longest_s = MIN(scheduler->options->queue_timeout_s, retry_after_max_s);
    double clear_s = ticket->lateness.since_s > 0
                         ? ticket->waiter.lane->late_count / late_per_s(ticket, now_s)
                         : longest_s;
    ticket->retry_after_s = MIN(clear_s, longest_s);
}

bool scheduler_foresees_refusal(struct scheduler *scheduler, struct ticket *ticket, double now_s)
{
    const struct lateness *lateness = &ticket->lateness;
    double left_s = refusal_s(scheduler, ticket) - now_s;
    if (lateness->since_s == 0 || hold_end_s(scheduler, ticket) <= now_s + left_s)
        return false;

    pthread_mutex_lock(&scheduler->lock);
    const struct lane *lane = ticket->waiter.lane;
    double ahead = lateness->ahead - (double)(lane->late_served - lateness->served_before);
    ahead = MIN(ahead, lane->late_count - 1);
    bool is_foreseen =
        ahead > ticket->hold.engine_count && ahead > left_s * late_per_s(ticket, now_s);
    if (is_foreseen)
        refuse(scheduler, ticket, now_s);
    pthread_mutex_unlock(&scheduler->lock);
    return is_foreseen;
}

static bool join_line(struct scheduler *scheduler, struct ticket *ticket,
                      const struct flow_key *flow, double now_s)
{
    if (ticket->head_start_s == 0)
        recall_departure(scheduler, ticket);
    double turn = ticket->hold.turn - ticket->head_start_s + priority_delay_s(scheduler, ticket);

    if (ticket->waiter.lane && flow_keys_equal(ticket_flow(ticket), flow)) {
        flows_change_turn(&scheduler->flows, &ticket->waiter, turn);
    } else {
        if (ticket->waiter.lane && flow->hold == HOLD_PLANNED)
            line_note_served(ticket);
        ticket_leave(scheduler, ticket);
        if (!ticket_join(scheduler, ticket, flow, turn))
            return false;
        count_held(scheduler, ticket, 1);
    }

    struct lane *lane = ticket->waiter.lane;
    if (ticket->hold.is_late && flow->hold != HOLD_PLANNED && ticket->lateness.since_s == 0)
        ticket->lateness = (struct lateness){now_s, lane->late_count++, lane->late_served};
    return true;
}

enum wait line_wait(struct scheduler *scheduler, struct ticket *ticket, struct flow_key flow,
                    enum awaited awaited, double now_s)
{
    struct hold *hold = &ticket->hold;
    flow.hold = hold->reason;
    if (hold->reason == HOLD_BUSY && hold->engine_id != 0) {
        flow.kind = FLOW_ENGINE;
        flow.id = hold->engine_id;
    }
    if (ticket->is_overdue || now_s >= refusal_s(scheduler, ticket)) {
        refuse(scheduler, ticket, now_s);
        if (ticket->waiter.lane)
            ticket->waiter.lane->has_refused = true;
        return ticket->is_overdue ? WAIT_OVER_SHARE : WAIT_TOO_LONG;
    }
    if (!join_line(scheduler, ticket, &flow, now_s))
        return WAIT_NO_MEMORY;

    flows_await(&scheduler->flows, &ticket->waiter, awaited);
    ticket->until_s =
        MIN(hold->until_s, MIN(hold_end_s(scheduler, ticket), refusal_s(scheduler, ticket)));

    /* It was placed as one that had to yield, and has turned out to be the first. */
    if (flow.hold != HOLD_PLANNED && hold->first_in != flow.hold &&
        flows_first(&scheduler->flows, &flow) == &ticket->waiter)
        waiter_wake(&ticket->waiter);
    return WAIT_BEGUN;
}
