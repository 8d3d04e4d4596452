#include "scheduler/scheduler.h"

#include <math.h>

static const struct flow_key admission = {FLOW_ADMISSION};

static void wake(struct scheduler *scheduler, enum awaited one, enum awaited other)
{
    if (scheduler->queued == 0)
        return;
    pthread_mutex_lock(&scheduler->lock);
    flows_wake(&scheduler->flows, one);
    flows_wake(&scheduler->flows, other);
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_note_room(struct scheduler *scheduler)
{
    wake(scheduler, AWAITED_ROOM, AWAITED_NOTHING);
}

void scheduler_note_fleet_change(struct scheduler *scheduler)
{
    wake(scheduler, AWAITED_ROOM, AWAITED_ENGINE);
}

void scheduler_follow_options(struct scheduler *scheduler)
{
    scheduler->slots.limit = (size_t)scheduler->options->requests_max;
    if (scheduler->options->requests_per_s == 0)
        scheduler->tokens = INFINITY; /* So a limit that is set later starts with a full bucket. */
    wake(scheduler, AWAITED_SLOT, AWAITED_ADMISSION);
    scheduler_note_fleet_change(scheduler);
}

void scheduler_init(struct scheduler *scheduler, struct placement *placement)
{
    *scheduler = (struct scheduler){placement->options, placement, .tokens = INFINITY};
    pthread_mutex_init(&scheduler->lock, NULL);
    flows_init(&scheduler->flows);
    scheduler_follow_options(scheduler);
}

/* A step of priority is worth a fixed wait, so whoever has waited long enough goes first. */
static double turn_of(const struct scheduler *scheduler, const struct ticket *ticket)
{
    return ticket->hold.arrived_s + scheduler->options->priority_step_s * (double)ticket->priority;
}

bool scheduler_must_yield(struct scheduler *scheduler, const struct ticket *ticket,
                          const struct flow_key *flow)
{
    if (scheduler->queued == 0)
        return false;
    pthread_mutex_lock(&scheduler->lock);
    const struct waiter *first = flows_first(&scheduler->flows, flow);
    bool must_yield =
        first && first != &ticket->waiter && first->node.key <= turn_of(scheduler, ticket);
    pthread_mutex_unlock(&scheduler->lock);
    return must_yield;
}

bool scheduler_regain_slot(struct scheduler *scheduler, struct ticket *ticket)
{
    ticket->has_slot = ticket->has_slot || budget_take(&scheduler->slots, 1);
    return ticket->has_slot;
}

static void give_up_slot(struct scheduler *scheduler, struct ticket *ticket)
{
    if (!ticket->has_slot)
        return;
    ticket->has_slot = false;
    budget_return(&scheduler->slots, 1);
    wake(scheduler, AWAITED_SLOT, AWAITED_ADMISSION);
}

/* Needs the lock. Returns how long it will be until the bucket holds a token. */
static double fill_bucket(struct scheduler *scheduler, double now_s)
{
    const struct options *options = scheduler->options;
    double earned = MAX(now_s - scheduler->filled_s, 0) * options->requests_per_s;
    scheduler->tokens = MIN(scheduler->tokens + earned, options->requests_burst);
    scheduler->filled_s = MAX(now_s, scheduler->filled_s);
    return MAX(1 - scheduler->tokens, 0) / options->requests_per_s;
}

bool scheduler_admit(struct scheduler *scheduler, struct ticket *ticket, double now_s)
{
    if (scheduler_must_yield(scheduler, ticket, &admission))
        return false;
    if (scheduler->options->requests_per_s == 0)
        return scheduler_regain_slot(scheduler, ticket);

    pthread_mutex_lock(&scheduler->lock);
    bool is_admitted =
        fill_bucket(scheduler, now_s) == 0 && scheduler_regain_slot(scheduler, ticket);
    scheduler->tokens -= is_admitted;
    pthread_mutex_unlock(&scheduler->lock);
    return is_admitted;
}

enum awaited awaited_after(enum placement_result result)
{
    if (result == PLACEMENT_HELD)
        return AWAITED_OBJECTIVE;
    return result == PLACEMENT_FULL ? AWAITED_ROOM : AWAITED_ENGINE;
}

static double patience_s(const struct options *options, enum awaited awaited)
{
    if (awaited == AWAITED_ENGINE)
        return options->engine_wait_s;
    return MAX(options->queue_timeout_s, awaited == AWAITED_SLOT ? options->engine_wait_s : 0);
}

/* Each model has its own room in the queue, so that its requests cannot crowd out another's. */
static size_t *queue_length(struct scheduler *scheduler, const struct flow_key *flow)
{
    return flow->model ? &flow->model->queued : &scheduler->queued_for_admission;
}

static void leave_flow(struct scheduler *scheduler, struct ticket *ticket)
{
    const struct flow *flow = ticket->waiter.flow;
    if (!flow)
        return;
    if (flow->key.kind == FLOW_HOLD) {
        scheduler->held--;
    } else {
        scheduler->queued--;
        --*queue_length(scheduler, &flow->key);
    }
    flows_leave(&scheduler->flows, &ticket->waiter);
}

static enum wait join_flow(struct scheduler *scheduler, struct ticket *ticket,
                           const struct flow_key *flow)
{
    if (ticket->waiter.flow && flow_keys_equal(&ticket->waiter.flow->key, flow))
        return WAIT_BEGUN;
    leave_flow(scheduler, ticket);

    size_t *length = queue_length(scheduler, flow);
    if (flow->kind != FLOW_HOLD && *length >= (size_t)scheduler->options->queue_size)
        return WAIT_QUEUE_FULL;
    if (!flows_join(&scheduler->flows, &ticket->waiter, flow, turn_of(scheduler, ticket)))
        return WAIT_NO_MEMORY;

    if (flow->kind == FLOW_HOLD) {
        scheduler->held++;
    } else {
        scheduler->queued++;
        ++*length;
    }
    return WAIT_BEGUN;
}

static enum wait wait_in_queue(struct scheduler *scheduler, struct ticket *ticket,
                               const struct flow_key *flow, enum awaited awaited, double now_s)
{
    /* A hold was the router's own choice, so it uses up no patience. */
    struct waiter *waiter = &ticket->waiter;
    if (!waiter->flow || waiter->flow->key.kind == FLOW_HOLD)
        ticket->since_s = now_s;
    ticket->until_s = ticket->since_s + patience_s(scheduler->options, awaited);
    if (ticket->until_s <= now_s)
        return WAIT_TOO_LONG;

    enum wait wait = join_flow(scheduler, ticket, flow);
    if (wait != WAIT_BEGUN)
        return wait;
    bool is_news = waiter->awaited != awaited;
    flows_await(&scheduler->flows, waiter, awaited);
    if (flows_first(&scheduler->flows, flow) != waiter)
        return WAIT_BEGUN;

    /* What it waits for may have come between its last try and now, with nobody to tell. */
    if (is_news)
        waiter_wake(waiter);

    /* A request that has a slot to take, but no token, knows when the token will be there. */
    bool has_free_slot = scheduler->slots.used < scheduler->slots.limit;
    if (awaited == AWAITED_ADMISSION && has_free_slot && scheduler->options->requests_per_s > 0)
        ticket->until_s = MIN(ticket->until_s, now_s + fill_bucket(scheduler, now_s));
    return WAIT_BEGUN;
}

enum wait scheduler_wait(struct scheduler *scheduler, struct ticket *ticket, struct flow_key flow,
                         enum awaited awaited, double now_s)
{
    bool is_hold = awaited == AWAITED_OBJECTIVE;
    if (!is_hold) {
        hold_release(&ticket->hold, &scheduler->placement->lease_table);
        give_up_slot(scheduler, ticket);
    }

    pthread_mutex_lock(&scheduler->lock);
    enum wait wait;
    if (is_hold) {
        wait = join_flow(scheduler, ticket, &(struct flow_key){FLOW_HOLD, flow.role, flow.model});
        ticket->until_s = ticket->hold.until_s;
        if (wait == WAIT_BEGUN)
            flows_await(&scheduler->flows, &ticket->waiter, awaited);
    } else {
        wait = wait_in_queue(scheduler, ticket, &flow, awaited, now_s);
    }
    pthread_mutex_unlock(&scheduler->lock);
    return wait;
}

void scheduler_stop_waiting(struct scheduler *scheduler, struct ticket *ticket)
{
    hold_release(&ticket->hold, &scheduler->placement->lease_table);
    if (!ticket->waiter.flow)
        return;
    pthread_mutex_lock(&scheduler->lock);
    leave_flow(scheduler, ticket);
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_end(struct scheduler *scheduler, struct ticket *ticket)
{
    scheduler_stop_waiting(scheduler, ticket);
    give_up_slot(scheduler, ticket);
}
