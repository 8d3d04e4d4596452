#include "scheduler/waiting.h"

#include <math.h>

/* A request's work, in prefilled tokens: a little for being one, and more for each output token. */
static const double request_work = 32;
static const double output_token_work = 2;

static void wake(struct scheduler *scheduler, unsigned awaited_bits)
{
    if (scheduler->queued == 0 && scheduler->held == 0)
        return;
    pthread_mutex_lock(&scheduler->lock);
    for (enum awaited awaited = 0; awaited < AWAITED_COUNT; awaited++) {
        if (awaited_bits >> awaited & 1)
            flows_wake(&scheduler->flows, awaited);
    }
    pthread_mutex_unlock(&scheduler->lock);
}

static const unsigned room_bits = 1U << AWAITED_ROOM | 1U << AWAITED_TURN | 1U << AWAITED_IDLE_TIME;

void scheduler_note_room(struct scheduler *scheduler)
{
    wake(scheduler, room_bits);
}

void scheduler_note_fleet_change(struct scheduler *scheduler)
{
    wake(scheduler, room_bits | 1U << AWAITED_ENGINE | 1U << AWAITED_CACHE);
}

void scheduler_end_holds(struct scheduler *scheduler)
{
    scheduler->is_stopping = true;
    scheduler_note_fleet_change(scheduler);
}

/* A request that has been admitted once goes before those that have not. */
static void note_free_slot(struct scheduler *scheduler)
{
    if (scheduler->queued == 0)
        return;
    wake(scheduler, 1U << AWAITED_SLOT);
    wake(scheduler, 1U << AWAITED_ADMISSION);
}

void scheduler_follow_options(struct scheduler *scheduler)
{
    scheduler->slots.limit = (size_t)scheduler->options->requests_max;
    if (scheduler->options->requests_per_s == 0)
        scheduler->tokens = INFINITY; /* So a limit that is set later starts with a full bucket. */
    note_free_slot(scheduler);
    scheduler_note_fleet_change(scheduler);
}

void scheduler_init(struct scheduler *scheduler, struct placement *placement)
{
    *scheduler = (struct scheduler){placement->options, placement, .tokens = INFINITY};
    pthread_mutex_init(&scheduler->lock, NULL);
    flows_init(&scheduler->flows);
    share_init(&scheduler->common_share, 1);
    scheduler_follow_options(scheduler);
}

bool ticket_join(struct scheduler *scheduler, struct ticket *ticket, const struct flow_key *flow,
                 double turn)
{
    struct share *share = share_of(scheduler, ticket);
    share->service = sharing_service(&scheduler->sharing, share);
    bool has_joined = flows_join(&scheduler->flows, &ticket->waiter, flow, share, turn);
    scheduler->waiting_in_foreground += has_joined && !ticket->hold.is_background;
    if (has_joined && heap_count(&ticket->waiter.lane->waiters) == HARMLESS_WAITING + 1) {
        sharing_note_flood(&scheduler->sharing, share);
        flows_follow_service(&scheduler->flows, share);
    }
    return has_joined;
}

void ticket_leave(struct scheduler *scheduler, struct ticket *ticket)
{
    if (!ticket->waiter.lane)
        return;
    if (ticket_flow(ticket)->hold == HOLD_NONE)
        queue_leave(scheduler, ticket);
    else
        line_leave(scheduler, ticket);
    flows_leave(&scheduler->flows, &ticket->waiter);
    scheduler->waiting_in_foreground -= !ticket->hold.is_background;
}

/* Background requests wait for idle time by design, so only their own kind competes with them. */
static bool has_rivals(const struct scheduler *scheduler, const struct ticket *ticket,
                       const struct model *model)
{
    size_t waiting = model->held + model->queued + scheduler->queued_for_admission;
    if (ticket->hold.is_batch)
        waiting += scheduler->queued_in_batches;
    return waiting > 0 && (ticket->hold.is_background || scheduler->waiting_in_foreground > 0);
}

/* Needs the lock. Work that kept nobody waiting is free, which is how idle shares are lent. */
static void charge(struct scheduler *scheduler, const struct ticket *ticket,
                   const struct model *model, double work)
{
    if (!has_rivals(scheduler, ticket, model))
        return;
    struct share *share = ticket->share;
    share->service = sharing_service(&scheduler->sharing, share) + work / share->weight;
    flows_follow_service(&scheduler->flows, share);
}

void scheduler_charge_output(struct scheduler *scheduler, const struct ticket *ticket,
                             const struct model *model, uint32_t output_tokens)
{
    if (!ticket->share || (scheduler->queued == 0 && scheduler->held == 0))
        return;
    pthread_mutex_lock(&scheduler->lock);
    charge(scheduler, ticket, model, output_token_work * output_tokens);
    pthread_mutex_unlock(&scheduler->lock);
}

/* Needs the lock. A background share runs far ahead, and must not set the pace for waiting ones. */
static void note_turn(struct scheduler *scheduler, const struct ticket *ticket, double now_s)
{
    if (!ticket->hold.is_background)
        sharing_note_turn(&scheduler->sharing, ticket->share, now_s);
    else if (scheduler->waiting_in_foreground == 0)
        sharing_note_idle_turn(&scheduler->sharing, ticket->share);
}

/* A request pays as it leaves the lines, or its whole lane would follow it into the plans. */
static void charge_prompt(struct scheduler *scheduler, struct ticket *ticket,
                          const struct placement_request *request, const struct lease *lease)
{
    pthread_mutex_lock(&scheduler->lock);
    /* A job can wait, so no request is refused to protect one. */
    if (!ticket->hold.is_batch)
        sharing_note_use(&scheduler->sharing, ticket->share, request->now_s);
    if (ticket->waiter.lane)
        note_turn(scheduler, ticket, request->now_s);
    charge(scheduler, ticket, request->pool->model,
           request_work + lease->reuse.prompt_tokens - lease->reuse.cached_tokens);
    pthread_mutex_unlock(&scheduler->lock);
}

enum placement_result scheduler_place(struct scheduler *scheduler, struct ticket *ticket,
                                      struct placer *placer,
                                      const struct placement_request *request, struct lease *lease)
{
    bool was_planned = ticket->hold.reason == HOLD_PLANNED;
    line_prepare(scheduler, ticket, request->now_s);
    enum placement_result result = place(placer, request, lease);
    bool is_planned = result == PLACEMENT_HELD && ticket->hold.reason == HOLD_PLANNED;
    if (ticket->share && (result == PLACEMENT_MADE || is_planned) && !was_planned &&
        !request->is_dry_run && !request->is_retry && !request->prefilled)
        charge_prompt(scheduler, ticket, request, lease);
    return result;
}

enum awaited awaited_after(const struct ticket *ticket, enum placement_result result)
{
    if (result == PLACEMENT_HELD)
        return (enum awaited)(AWAITED_OBJECTIVE + ticket->hold.reason - HOLD_PLANNED);
    return result == PLACEMENT_FULL ? AWAITED_ROOM : AWAITED_ENGINE;
}

static void give_up_slot(struct scheduler *scheduler, struct ticket *ticket)
{
    if (!ticket->has_slot)
        return;
    ticket->has_slot = false;
    budget_return(&scheduler->slots, 1);
    note_free_slot(scheduler);
}

enum wait scheduler_wait(struct scheduler *scheduler, struct ticket *ticket, struct flow_key flow,
                         enum awaited awaited, double now_s)
{
    flow.is_batch = ticket->hold.is_batch;
    if (!awaited_is_hold(awaited)) {
        hold_release(&ticket->hold, &scheduler->placement->lease_table);
        give_up_slot(scheduler, ticket);
    }

    pthread_mutex_lock(&scheduler->lock);
    enum wait wait = awaited_is_hold(awaited)
                         ? line_wait(scheduler, ticket, flow, awaited, now_s)
                         : queue_wait(scheduler, ticket, &flow, awaited, now_s);
    pthread_mutex_unlock(&scheduler->lock);
    return wait;
}

static void stop_waiting(struct scheduler *scheduler, struct ticket *ticket, bool is_served,
                         double now_s)
{
    hold_release(&ticket->hold, &scheduler->placement->lease_table);
    if (!ticket->waiter.lane)
        return;
    pthread_mutex_lock(&scheduler->lock);
    if (is_served)
        line_note_served(ticket);
    else if (ticket_flow(ticket)->hold != HOLD_NONE)
        line_note_departure(scheduler, ticket, now_s);
    if (is_served && ticket->share && ticket_flow(ticket)->kind == FLOW_ADMISSION)
        note_turn(scheduler, ticket, now_s);
    ticket_leave(scheduler, ticket);
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_stop_waiting(struct scheduler *scheduler, struct ticket *ticket, double now_s)
{
    stop_waiting(scheduler, ticket, true, now_s);
}

void scheduler_end(struct scheduler *scheduler, struct ticket *ticket, double now_s)
{
    stop_waiting(scheduler, ticket, false, now_s);
    give_up_slot(scheduler, ticket);
}
