/* The admit step, and a request's side of waiting: its alarm, and what it is told if it waits in
 * vain. */
#include "proxy/steps.h"

#include "base/clock.h"
#include "metrics/metrics.h"
#include "proxy/continuation/continuation.h"
#include "proxy/model_route.h"

static struct scheduler *scheduler_of(const struct request *request)
{
    return &request->proxy->router->scheduler;
}

static bool is_for_engines(enum awaited awaited)
{
    return awaited == AWAITED_ENGINE || awaited == AWAITED_ROOM || awaited == AWAITED_SLOT;
}

static void note_awaited(struct request *request, enum awaited awaited)
{
    struct routing *routing = &request->routing;
    if (routing->awaited == awaited)
        return;

    double now_s = clock_now_s();
    bool is_same_wait = (is_for_engines(routing->awaited) && is_for_engines(awaited)) ||
                        (awaited_is_hold(routing->awaited) && awaited_is_hold(awaited));
    if (routing->awaited != AWAITED_NOTHING && !is_same_wait)
        metrics_record(METRIC_QUEUE_SECONDS, NO_LABELS, now_s - routing->waiting_since_s);
    if (!is_same_wait)
        routing->waiting_since_s = now_s;
    routing->awaited = awaited;
    observe_wait(request, awaited);
}

static void try_again(struct request *request)
{
    /* Nobody waits for a batch's line, so its timeout and its latency run only once it is sent. */
    if (request->ticket.hold.is_batch && request->leg.attempts == 0)
        request->arrived_s = clock_now_s();

    /* Sent with no time left, the request would fail at once, and an engine would get the blame. */
    if (clock_now_s() >= request_deadline_s(request))
        request_advance(
            request, request_fail(request, OUTCOME_TIMEOUT,
                                  "the request timed out in the queue (--request-timeout-secs)"));
    else
        request_repeat_step(request);
}

static void on_alarm(void *owner)
{
    struct request *request = owner;
    if (request->phase == PHASE_RETRY)
        request_advance(request, STEP_GO_ON);
    else
        try_again(request);
}

static void on_wake(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, wake);
    request->ticket.waiter.is_woken = false;
    if (request->ticket.waiter.lane)
        try_again(request);
}

static void post_wake(struct waiter *waiter)
{
    struct request *request = CONTAINER_OF(waiter, struct request, ticket.waiter);
    loop_post(request->proxy->loop, &request->wake);
}

void wait_init(struct request *request)
{
    request->ticket.waiter.wake = post_wake;
    request->ticket.hold.arrived_s = request->arrived_s;
    request->wake.run = on_wake;
}

enum step wait_for_alarm(struct request *request, double wait_s)
{
    struct routing *routing = &request->routing;
    if (!routing->alarm)
        routing->alarm = alarm_create(request->proxy->loop, on_alarm, request);
    if (!routing->alarm)
        return request_out_of_memory(request);
    alarm_set(routing->alarm, wait_s);
    return STEP_WAIT;
}

static enum step report_no_engine(struct request *request, enum role role, const char *kind)
{
    const struct pin *pin = &request->routing.pin;
    struct slice model = slice_first(request->input.inspection.model, QUOTED_MODEL_BYTES_MAX);
    if (pin->engine && pin->engine->roles >> role & 1)
        return request_fail(request, OUTCOME_NO_ENGINE, "the engine that %s is %s",
                            pin->is_follow_up ? "holds the named object" : "?id= names",
                            pin->engine->asleep ? "asleep" : "not available");
    if (model.length > 0)
        return request_fail(request, OUTCOME_NO_ENGINE, "no healthy %s serves the model '%.*s'",
                            kind, SLICE_PRINT(model));
    return request_fail(request, OUTCOME_NO_ENGINE, "no %s is healthy", kind);
}

static enum step give_up(struct request *request, enum role role, enum awaited awaited,
                         enum wait wait)
{
    static const char *const kinds[] = {"engine", "prefill engine", "decode engine"};
    const char *ending = wait == WAIT_QUEUE_FULL
                             ? "the queue is full (--queue-size)"
                             : "the request waited too long (--queue-timeout-secs)";
    if (wait == WAIT_NO_MEMORY)
        return request_out_of_memory(request);

    /* The router's own limits would refuse the request under any model. */
    if ((awaited == AWAITED_ROOM || awaited_is_hold(awaited)) &&
        model_route_fall_back(request, CHOICE_OVERLOAD))
        return STEP_GO_ON;
    if (wait == WAIT_OVER_SHARE)
        return request_fail(request, OUTCOME_THROTTLED,
                            "this tenant sends more than its share of the engines can serve, and "
                            "the request cannot be held any longer (--max-hold)");
    if (awaited_is_hold(awaited))
        return request_fail(request, OUTCOME_OVERLOADED, "no engine has %s for the request, and %s",
                            awaited == AWAITED_CACHE ? "cache room" : "time", ending);
    if (awaited == AWAITED_ENGINE)
        return report_no_engine(request, role, kinds[role]);
    if (awaited == AWAITED_ROOM)
        return request_fail(request, OUTCOME_OVERLOADED,
                            "every %s is at --max-engine-requests, and %s", kinds[role], ending);
    return request_fail(request, wait == WAIT_QUEUE_FULL ? OUTCOME_THROTTLED : OUTCOME_OVERLOADED,
                        "the router is at its limit of concurrency or rate, and %s", ending);
}

enum step wait_for(struct request *request, struct flow_key flow, enum awaited awaited)
{
    if (vacate_postpone(request))
        return STEP_FAIL;
    if (awaited == AWAITED_ENGINE && model_route_fall_back(request, CHOICE_NO_ENGINE))
        return STEP_GO_ON;

    double now_s = clock_now_s();
    enum wait wait = scheduler_wait(scheduler_of(request), &request->ticket, flow, awaited, now_s);
    if (wait != WAIT_BEGUN)
        return give_up(request, flow.role, awaited, wait);

    request->routing.flow = flow;
    note_awaited(request, awaited);
    double until_s = MIN(request->ticket.until_s, request_deadline_s(request));
    return wait_for_alarm(request, MAX(until_s - now_s, 0));
}

bool wait_refuse_if_futile(struct request *request)
{
    /* After its head has gone, a stream gains nothing from being refused early. */
    if (request->phase != PHASE_PLACE ||
        (request->reply.has_early_head && !model_route_has_fallback(request)) ||
        !scheduler_foresees_refusal(scheduler_of(request), &request->ticket, clock_now_s()))
        return false;
    request_advance(request,
                    model_route_fall_back(request, CHOICE_OVERLOAD)
                        ? STEP_GO_ON
                        : request_fail(request, OUTCOME_OVERLOADED,
                                       "the engines are overloaded, and the request could not "
                                       "get its turn within --queue-timeout-secs"));
    return true;
}

static void forget_wait(struct request *request)
{
    note_awaited(request, AWAITED_NOTHING);
    if (request->routing.alarm)
        alarm_clear(request->routing.alarm);
}

void wait_stop(struct request *request)
{
    scheduler_stop_waiting(scheduler_of(request), &request->ticket,
                           loop_now_s(request->proxy->loop));
    forget_wait(request);
}

void wait_note_departure(struct request *request)
{
    /* A dry run, a provider's request or a cancelled batch says nothing of the fleet. */
    if (request->ticket.hold.is_batch || !request->model || request->provider ||
        request->is_dry_run || request->reply.said_done)
        return;
    double now_s = clock_now_s();
    lease_table_note_departure(&request->proxy->router->placement->lease_table, request->model,
                               &request->leg.lease, now_s - request->arrived_s, now_s);
}

void wait_end(struct request *request)
{
    scheduler_end(scheduler_of(request), &request->ticket, loop_now_s(request->proxy->loop));
    if (request->ticket.waiter.is_woken)
        loop_withdraw(request->proxy->loop, &request->wake);
    forget_wait(request);
}

void wait_start_over(struct request *request)
{
    struct ticket *ticket = &request->ticket;
    wait_end(request);
    ticket->hold.arrived_s = clock_now_s();
    ticket->hold.reason = HOLD_NONE;
    ticket->hold.until_s = ticket->hold.planned_s = 0;
    ticket->head_start_s = ticket->retry_after_s = 0;
    ticket->hold.is_late = ticket->is_overdue = false;
}

/* A request that has changed models has paid the rate limit once, and needs only its slot back. */
static enum step admit_again(struct request *request)
{
    struct flow_key flow = {FLOW_RETRY, request->leg.role, request->model, (uintptr_t)request};
    if (!scheduler_regain_slot(scheduler_of(request), &request->ticket))
        return wait_for(request, flow, AWAITED_SLOT);
    wait_stop(request);
    return STEP_GO_ON;
}

enum step step_admit(struct request *request)
{
    const struct inspection *inspection = &request->input.inspection;
    if (inspection->streamed && request->endpoint->output_limit != LIMIT_NONE)
        heartbeat_start(request);

    tenancy_fill_ticket(request);
    request->ticket.priority = inspection->key.priority;
    request->ticket.fingerprint = request->input.fingerprint;
    if (request->route.has_changed)
        return admit_again(request);

    double now_s = request->ticket.waiter.lane ? clock_now_s() : request->arrived_s;
    if (!scheduler_admit(scheduler_of(request), &request->ticket, now_s))
        return wait_for(request, (struct flow_key){FLOW_ADMISSION}, AWAITED_ADMISSION);
    retry_budget_earn(&request->proxy->router->retry_budget);
    wait_stop(request);
    return STEP_GO_ON;
}
