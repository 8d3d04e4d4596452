/*
 * Keeps requests from an engine that is found at fault again and again, and then tries the engine
 * with single requests. judge.c decides which failures are faults.
 *
 *     closed --faults--> open --time--> half open --good trials--> closed
 *                          ^------------ a failed trial
 *
 * Placement still uses such an engine when a request has no other, and that request is a trial too.
 * Every change to a breaker needs the placement lock.
 */
#pragma once

#include "config/options.h"
#include "fleet/engine.h"

/* Whether a trial may begin. Any thread may ask, but the answer holds only under the lock. */
static inline bool breaker_is_due(const struct breaker *breaker, double now_s)
{
    return breaker->state != BREAKER_CLOSED && now_s >= breaker->next_trial_s;
}

static inline bool breaker_admits(const struct breaker *breaker, double now_s)
{
    return breaker->state == BREAKER_CLOSED || breaker_is_due(breaker, now_s);
}

/* A request is being sent to the engine. Returns whether that request is a trial. */
bool breaker_enter(struct engine *engine, const struct options *options, double now_s);

void breaker_count_fault(struct engine *engine, const struct options *options, enum fault fault,
                         double now_s);
void breaker_count_success(struct engine *engine, const struct options *options, bool was_trial,
                           double now_s);

/* A trial has failed, which opens the breaker again. */
void breaker_fail_trial(struct engine *engine, const struct options *options, double now_s);

/* The engine was too busy for a trial. It looks idle, so trials without a pause would flood it. */
void breaker_put_off_trial(struct engine *engine, double now_s);

/* A trial has shown nothing about the engine, so the next may begin at once. */
void breaker_void_trial(struct engine *engine, double now_s);
