/*
 * Stops sending to an engine that keeps failing, and then tries it with one request at a time.
 *
 *     closed --failures--> open --time--> half open --successes--> closed
 *                            ^-------------- a failure
 */
#pragma once

#include "config/options.h"
#include "fleet/engine.h"

/* What an attempt says of its engine. */
enum verdict {
    VERDICT_NONE,
    VERDICT_SUCCESS,
    VERDICT_CLIENT_FAULT,
    VERDICT_BUSY,
    VERDICT_FAILURE,
};

/* Any thread, but the answer holds only under the placement lock. */
static inline bool breaker_admits(const struct breaker *breaker, double now_s)
{
    return breaker->state == BREAKER_CLOSED || (now_s >= breaker->retries_s && !breaker->on_trial);
}

/* These two need the lock. The first says whether the request that was admitted is the trial. */
bool breaker_enter(struct engine *engine);
void breaker_record(struct engine *engine, const struct options *options, enum verdict verdict,
                    bool was_trial, double now_s);
