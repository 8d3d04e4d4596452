/* The bounded wait for the router's own limits, and for an engine that is up and below its limit.
 */
#include "scheduler/waiting.h"

static const struct flow_key admission = {FLOW_ADMISSION};

static struct rank rank_of(struct scheduler *scheduler, const struct ticket *ticket)
{
    return (struct rank){sharing_service(&scheduler->sharing, share_of(scheduler, ticket)),
                         ticket->hold.arrived_s + priority_delay_s(scheduler, ticket)};
}

bool scheduler_must_yield(struct scheduler *scheduler, const struct ticket *ticket,
                          const struct flow_key *flow)
{
    if (scheduler->queued == 0)
        return false;
    pthread_mutex_lock(&scheduler->lock);
    struct flow_key own = *flow;
    own.is_batch = ticket->hold.is_batch;
    const struct waiter *first = flows_first(&scheduler->flows, &own);
    bool must_yield = first && first != &ticket->waiter &&
                      !rank_is_before(rank_of(scheduler, ticket), waiter_rank(first));

    /* Between two shares that have had equal service, the flow's own order settles it. */
    must_yield |= first && first != &ticket->waiter && ticket->waiter.lane &&
                  ticket->waiter.lane->flow == first->lane->flow;

    /* Jobs' lines wait apart, and take only the room that no other request waits for. */
    must_yield |= own.is_batch && flows_first(&scheduler->flows, flow);
    pthread_mutex_unlock(&scheduler->lock);
    return must_yield;
}

bool scheduler_regain_slot(struct scheduler *scheduler, struct ticket *ticket)
{
    ticket->has_slot = ticket->has_slot || budget_take(&scheduler->slots, 1);
    return ticket->has_slot;
}

/* Returns how long it will be until the bucket holds a token. */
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

static double timeout_s(const struct options *options, enum awaited awaited)
{
    if (awaited == AWAITED_ENGINE)
        return options->engine_wait_s;
    return MAX(options->queue_timeout_s, awaited == AWAITED_SLOT ? options->engine_wait_s : 0);
}

/* Each model has its own room in the queue, so that its requests cannot crowd out another's. */
static _Atomic size_t *queue_length(struct scheduler *scheduler, const struct flow_key *flow)
{
    if (flow->is_batch)
        return &scheduler->queued_in_batches;
    return flow->model ? &flow->model->queued : &scheduler->queued_for_admission;
}

void queue_leave(struct scheduler *scheduler, struct ticket *ticket)
{
    scheduler->queued--;
    *queue_length(scheduler, ticket_flow(ticket)) -= !ticket->is_displaced;
    ticket->is_displaced = false;
}

/* NULL if all of the lane's requests have been displaced already. */
static struct ticket *last_of(const struct lane *lane, size_t *count)
{
    struct ticket *last = NULL;
    *count = 0;
    for (size_t i = 0; lane && i < heap_count(&lane->waiters); i++) {
        struct ticket *ticket =
            CONTAINER_OF(heap_at(&lane->waiters, i), struct ticket, waiter.node);
        *count += !ticket->is_displaced;
        if (!ticket->is_displaced && (!last || ticket->waiter.node.key >= last->waiter.node.key))
            last = ticket;
    }
    return last;
}

/* The least deserving is the last of the share that queues most, or else of the request's own. */
static bool displace(struct scheduler *scheduler, const struct ticket *ticket,
                     const struct flow_key *flow)
{
    const struct share *share = share_of(scheduler, ticket);
    const struct lane *longest = flows_longest_lane(&scheduler->flows, flow);
    size_t longest_count;
    size_t own_count;
    struct ticket *victim = last_of(longest, &longest_count);
    struct ticket *own_last = last_of(flows_lane(&scheduler->flows, flow, share), &own_count);

    if (!victim ||
        (double)longest_count / longest->share->weight <= (double)(own_count + 1) / share->weight) {
        victim = own_last;
        if (!victim || victim->priority <= ticket->priority ||
            victim->waiter.node.key <= rank_of(scheduler, ticket).turn)
            return false;
    }
    victim->is_displaced = true;
    --*queue_length(scheduler, flow);
    waiter_wake(&victim->waiter);
    return true;
}

static enum wait join_queue(struct scheduler *scheduler, struct ticket *ticket,
                            const struct flow_key *flow)
{
    if (ticket->is_displaced)
        return WAIT_QUEUE_FULL;
    if (ticket->waiter.lane && flow_keys_equal(ticket_flow(ticket), flow))
        return WAIT_BEGUN;
    ticket_leave(scheduler, ticket);

    _Atomic size_t *length = queue_length(scheduler, flow);
    if (*length >= (size_t)scheduler->options->queue_size && !displace(scheduler, ticket, flow))
        return WAIT_QUEUE_FULL;
    if (!ticket_join(scheduler, ticket, flow, rank_of(scheduler, ticket).turn))
        return WAIT_NO_MEMORY;
    scheduler->queued++;
    ++*length;
    return WAIT_BEGUN;
}

enum wait queue_wait(struct scheduler *scheduler, struct ticket *ticket,
                     const struct flow_key *flow, enum awaited awaited, double now_s)
{
    /* A hold was the router's own choice, so it uses up no patience. */
    struct waiter *waiter = &ticket->waiter;
    if (!waiter->lane || ticket_flow(ticket)->hold != HOLD_NONE)
        ticket->since_s = now_s;
    ticket->until_s = ticket->since_s + timeout_s(scheduler->options, awaited);
    if (ticket->until_s <= now_s)
        return WAIT_TOO_LONG;

    enum wait wait = join_queue(scheduler, ticket, flow);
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
