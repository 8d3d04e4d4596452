/* The admit step, and all waiting in the queue: for the router's limits, for an engine, or for the
 * moment that placement has planned. */
#include "proxy/request.h"

#include "base/clock.h"
#include "metrics/metrics.h"

#include <stdlib.h>

/* Time refills the bucket and probes revive engines, and neither calls; so the first looks. */
static const double look_interval_s = 0.02;

struct waiter {
    struct queue_entry entry; /* A request that is held waits at no gate. */
    struct request *request;
    struct alarm *alarm;
    double since_s; /* When its patience began, which may have been at another gate. */
    double joined_s;
    enum role role; /* Of the engine that it waits for. */
};

static struct queue *queue_of(const struct request *request)
{
    return &request->proxy->router->queue;
}

static const void *router_gate(const struct request *request)
{
    return &request->proxy->router->limiter;
}

/* Those that may not use every engine wait apart, or they would keep others from the rest. */
static const void *engine_gate(const struct request *request, enum role role)
{
    const struct setback *setback = &request->setback;
    if (setback->refusal || setback->failure != CALL_FAILURE_NONE)
        return setback;
    if (request->pin.engine)
        return request->pin.engine;
    return &request->model->turns[role];
}

/* A step of priority is worth a fixed wait, so whoever has waited long enough goes first. */
static double turn_of(const struct request *request)
{
    double step_s = request->proxy->router->options->priority_step_s;
    return request->arrived_s + step_s * (double)request->inspection.key.priority;
}

static bool must_yield(const struct request *request, const void *gate)
{
    return queue_has_earlier(queue_of(request), gate, turn_of(request),
                             request->waiter ? &request->waiter->entry : NULL);
}

bool request_must_yield(const struct request *request, enum role role)
{
    return must_yield(request, engine_gate(request, role));
}

/* An engine may serve several models and both roles, so its room is news at every gate. */
void request_announce_room(const struct request *request)
{
    queue_call_first(queue_of(request), NULL);
}

static void stop_waiting(struct request *request)
{
    struct waiter *waiter = request->waiter;
    if (!waiter)
        return;
    metrics_record(METRIC_QUEUE_SECONDS, NO_LABELS, clock_now_s() - waiter->joined_s);
    observe_wait(request, AWAITED_NOTHING);
    if (waiter->entry.gate)
        queue_leave(queue_of(request), &waiter->entry);
    else
        queue_of(request)->held--;
    alarm_destroy(waiter->alarm);
    free(waiter);
    request->waiter = NULL;
}

void request_leave_queue(struct request *request)
{
    hold_release(&request->hold, &request->proxy->placer.placement->lease_table);
    stop_waiting(request);
}

static double deadline_of(const struct request *request)
{
    return request->arrived_s + request->proxy->router->options->request_timeout_s;
}

static void try_again(void *owner)
{
    struct request *request = ((struct waiter *)owner)->request;

    /* Sent with no time left, it would fail at once, and an engine would get the blame. */
    if (clock_now_s() >= deadline_of(request))
        request_fail(request, OUTCOME_TIMEOUT,
                     "the request timed out in the queue (--request-timeout-secs)");
    else if (request->admitted)
        request_dispatch(request);
    else
        request_admit(request);
}

static void on_call(struct task *task)
{
    struct waiter *waiter = CONTAINER_OF(task, struct waiter, entry.call);
    queue_answer(queue_of(waiter->request), &waiter->entry);
    try_again(waiter);
}

/* The first at a gate looks together with all other firsts, so that they keep their order. */
static void on_alarm(void *owner)
{
    struct waiter *waiter = owner;
    if (!waiter->entry.gate || must_yield(waiter->request, waiter->entry.gate)) {
        try_again(waiter);
        return;
    }
    queue_call_first(queue_of(waiter->request), NULL);
    queue_call_first(queue_of(waiter->request), waiter->entry.gate);
    alarm_set(waiter->alarm, look_interval_s); /* In case it was overtaken just now. */
}

static bool join_queue(struct request *request, const void *gate, double since_s)
{
    struct waiter *waiter = malloc(sizeof *waiter);
    if (!waiter)
        return false;
    *waiter = (struct waiter){
        .entry.gate = gate,
        .entry.model = gate == router_gate(request) ? NULL : request->model,
        .entry.turn = turn_of(request),
        .entry.loop = request->proxy->loop,
        .entry.call.run = on_call,
        .request = request,
        .alarm = alarm_create(request->proxy->loop, on_alarm, waiter),
        .since_s = since_s,
        .joined_s = clock_now_s(),
    };
    if (!waiter->alarm || (gate && !queue_join(queue_of(request), &waiter->entry))) {
        alarm_destroy(waiter->alarm);
        free(waiter);
        return false;
    }
    if (!gate)
        queue_of(request)->held++;
    request->waiter = waiter;

    enum awaited at_gate = gate == router_gate(request) ? AWAITED_ADMISSION : AWAITED_ENGINE;
    observe_wait(request, gate ? at_gate : AWAITED_OBJECTIVE);
    return true;
}

void request_hold(struct request *request)
{
    double now_s = clock_now_s();
    if (request->waiter && request->waiter->entry.gate)
        stop_waiting(request);
    if (request->waiter || join_queue(request, NULL, now_s))
        alarm_set(request->waiter->alarm, MIN(request->hold.until_s, deadline_of(request)) - now_s);
    else
        request_out_of_memory(request);
}

enum wait {
    WAIT_BEGUN,
    WAIT_NO_ROOM,
    WAIT_TOO_LONG,
};

static enum wait wait_at(struct request *request, const void *gate, double patience_s)
{
    double now_s = clock_now_s();

    /* A hold was the router's own choice, so it uses up no patience. */
    bool is_at_gate = request->waiter && request->waiter->entry.gate;
    double since_s = is_at_gate ? request->waiter->since_s : now_s;
    double left_s = since_s + patience_s - now_s;
    if (left_s <= 0)
        return WAIT_TOO_LONG;

    if (request->waiter && request->waiter->entry.gate != gate)
        request_leave_queue(request);
    if (!request->waiter && !join_queue(request, gate, since_s))
        return WAIT_NO_ROOM;
    left_s = MIN(left_s, MAX(deadline_of(request) - now_s, 0));
    alarm_set(request->waiter->alarm,
              must_yield(request, gate) ? left_s : MIN(left_s, look_interval_s));
    return WAIT_BEGUN;
}

static const char *const wait_endings[] = {
    [WAIT_NO_ROOM] = "the queue is full (--queue-size)",
    [WAIT_TOO_LONG] = "the request waited too long (--queue-timeout-secs)",
};

void request_admit(struct request *request)
{
    struct router *router = request->proxy->router;
    if (request->is_dry_run) {
        request_steer(request);
        return;
    }

    if (request->inspection.streamed && request->endpoint != &endpoint_other &&
        request->endpoint->output_limit != LIMIT_NONE)
        heartbeat_start(request);

    if (!must_yield(request, router_gate(request)) && limiter_enter(&router->limiter)) {
        request->admitted = request->has_slot = true;
        retry_budget_earn(&router->retry_budget);
        request_leave_queue(request);
        request_steer(request);
        return;
    }

    enum wait wait = wait_at(request, router_gate(request), router->options->queue_timeout_s);
    if (wait != WAIT_BEGUN)
        request_fail(request, wait == WAIT_NO_ROOM ? OUTCOME_THROTTLED : OUTCOME_OVERLOADED,
                     "the router is at its limit of concurrency or rate, and %s",
                     wait_endings[wait]);
}

void request_release_admission(struct request *request)
{
    if (!request->has_slot)
        return;
    request->has_slot = false;
    limiter_leave(&request->proxy->router->limiter);
    queue_call_first(queue_of(request), router_gate(request));
}

void request_wait_for_engine(struct request *request, enum role role, bool engines_are_full)
{
    static const char *const kinds[] = {"engine", "prefill engine", "decode engine"};
    const struct options *options = request->proxy->router->options;
    struct slice model = slice_first(request->inspection.model, QUOTED_MODEL_BYTES_MAX);

    enum wait wait = wait_at(request, engine_gate(request, role),
                             engines_are_full ? options->queue_timeout_s : options->engine_wait_s);
    if (wait == WAIT_BEGUN) {
        /* Otherwise requests for a model without engines would use up those of other models. */
        request->waiter->role = role;
        request_release_admission(request);
        return;
    }
    if (engines_are_full)
        request_fail(request, OUTCOME_OVERLOADED, "every %s is at --max-engine-requests, and %s",
                     kinds[role], wait_endings[wait]);
    else if (request->pin.engine && request->pin.engine->roles >> role & 1)
        request_fail(request, OUTCOME_NO_ENGINE, "the engine that %s is %s",
                     request->pin.is_follow_up ? "holds the stored response" : "?id= names",
                     request->pin.engine->asleep ? "asleep" : "not available");
    else if (model.length > 0)
        request_fail(request, OUTCOME_NO_ENGINE, "no healthy %s serves the model '%.*s'",
                     kinds[role], SLICE_PRINT(model));
    else
        request_fail(request, OUTCOME_NO_ENGINE, "no %s is healthy", kinds[role]);
}

bool request_regain_slot(struct request *request)
{
    if (!request->has_slot)
        request->has_slot = limiter_enter_again(&request->proxy->router->limiter);
    if (request->has_slot)
        return true;

    const struct options *options = request->proxy->router->options;
    enum role role = request->waiter ? request->waiter->role : request->leg.role;
    enum wait wait = wait_at(request, engine_gate(request, role),
                             MAX(options->queue_timeout_s, options->engine_wait_s));
    if (wait == WAIT_BEGUN)
        request->waiter->role = role;
    else
        request_fail(request, OUTCOME_OVERLOADED,
                     "the router is at its limit of concurrency, and %s", wait_endings[wait]);
    return false;
}
