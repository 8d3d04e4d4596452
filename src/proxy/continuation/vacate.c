/*
 * Moves streams off an engine whose deadline has come. That engine is still sound, so its stream is
 * only paused until another engine has taken over, and goes on if none does.
 */
#include "proxy/continuation/continuation.h"

#include "base/clock.h"
#include "proxy/steps.h"

#include <math.h>

/* How often a request that could not move yet is looked at again. */
static const double interval_s = 0.25;

void vacate_end_paused(struct request *request)
{
    struct move *move = request_move(request);
    if (!move || !move->paused_lease.target)
        return;
    http_call_cancel(move->paused_attempt.call);
    event_framer_free(&move->paused_attempt.framer);
    lease_return(&move->paused_lease, VERDICT_NONE, clock_now_s());
    scheduler_note_room(&request->proxy->router->scheduler);
}

static void on_paused_failure(void *owner, enum call_failure failure, const char *cause)
{
    (void)failure;
    (void)cause;
    request_move(owner)->paused_attempt.call = NULL;
    vacate_end_paused(owner);
}

/* A paused connection is read only once it has been closed. */
static void on_paused_input(void *owner, const struct http_head *head, struct slice body, bool last)
{
    (void)head;
    (void)body;
    if (last)
        request_move(owner)->paused_attempt.call = NULL;
    vacate_end_paused(owner);
}

static void pause_attempt(struct request *request)
{
    static const struct http_call_events events = {on_paused_input, on_paused_failure};
    struct move *move = request_move(request);
    struct leg *leg = &request->leg;
    observe_attempt_end(leg, VERDICT_NONE, clock_now_s());
    http_call_pause(leg->attempt.call, true);
    http_call_hand_over(leg->attempt.call, &events, request);
    SWAP(move->paused_attempt, leg->attempt);
    lease_move(&move->paused_lease, &leg->lease);
}

bool vacate_postpone(struct request *request)
{
    struct move *move = request_move(request);
    if (!move || !move->paused_lease.target)
        return false;
    move->obstacle = OBSTACLE_NO_ENGINE;
    return true;
}

bool vacate_undo(struct request *request)
{
    struct move *move = request_move(request);
    if (!move || !move->paused_lease.target)
        return false;

    struct leg *leg = &request->leg;
    wait_stop(request);
    leg_end_attempt(leg, VERDICT_NONE);
    request_release_input(request);
    request->failed_leg = NULL;
    request->outcome = OUTCOME_SUCCESS;
    request->text_bytes = 0;
    leg->noted = NULL;

    SWAP(move->paused_attempt, leg->attempt);
    lease_move(&leg->lease, &move->paused_lease);
    http_call_hand_over(leg->attempt.call, &leg_events, leg);
    http_call_pause(leg->attempt.call, false);

    request->reply.is_staying = move->obstacle != OBSTACLE_NO_ENGINE;
    if (request->reply.is_staying)
        move_forgo(request, MOVE_DRAINED, move->obstacle);
    move_free(request);
    return true;
}

/* Returns whether the request has to be looked at again. */
static bool vacate(struct request *request)
{
    const struct continuation *continuation = request->continuation;
    struct reply *reply = &request->reply;
    if (request->phase != PHASE_RELAY || (reply->events && request->leg.lease.prefilling))
        return reply->events || request->input.inspection.streamed;
    if (!reply->events || reply->said_done || reply->error_status != 0 || reply->is_staying ||
        (continuation && continuation->transcript.has_finished))
        return false;

    enum obstacle obstacle = move_begin(request, MOVE_DRAINED);
    if (obstacle == OBSTACLE_NO_ENGINE)
        return true;
    if (obstacle) {
        reply->is_staying = true;
        move_forgo(request, MOVE_DRAINED, obstacle);
        return false;
    }

    pause_attempt(request);
    request_advance(request, STEP_GO_ON);
    return true;
}

static void on_alarm(void *proxy)
{
    proxy_vacate_engines(proxy);
}

void proxy_vacate_engines(struct proxy *proxy)
{
    double now_s = clock_now_s();
    double next_s = INFINITY;
    LIST_EACH (link, &proxy->requests) {
        struct request *request = CONTAINER_OF(link, struct request, link);
        const struct move *move = request_move(request);
        const struct target *target = move && move->paused_lease.target ? move->paused_lease.target
                                                                        : request->leg.lease.target;
        double deadline_s = target ? target->engine->vacate_s : 0;
        if (deadline_s > now_s)
            next_s = MIN(next_s, deadline_s);
        else if (deadline_s > 0 && vacate(request))
            next_s = MIN(next_s, now_s + interval_s);
    }

    /* Without memory for the alarm, streams stay where they are. */
    if (isfinite(next_s) && !proxy->vacating)
        proxy->vacating = alarm_create(proxy->loop, on_alarm, proxy);
    if (isfinite(next_s) && proxy->vacating)
        alarm_set(proxy->vacating, next_s - now_s);
}
