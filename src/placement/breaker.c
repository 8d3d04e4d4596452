#include "placement/breaker.h"

#include "base/log.h"
#include "metrics/metrics.h"

static void change_state(struct engine *engine, enum breaker_state state)
{
    static const char *const names[] = {"closed", "open", "half_open"};
    struct breaker *breaker = &engine->breaker;
    metrics_count(METRIC_BREAKER_TRANSITIONS,
                  LABELS(engine->url.text, names[breaker->state], names[state]));
    LOG_AT(state == BREAKER_OPEN ? LOG_WARNING : LOG_INFO, "engine %s: circuit breaker is %s",
           engine->url.text, names[state]);
    breaker->state = state;
    breaker->streak = 0;
}

bool breaker_enter(struct engine *engine)
{
    struct breaker *breaker = &engine->breaker;
    if (breaker->state == BREAKER_CLOSED)
        return false;
    if (breaker->state == BREAKER_OPEN)
        change_state(engine, BREAKER_HALF_OPEN);
    breaker->on_trial = true;
    return true;
}

void breaker_record(struct engine *engine, const struct options *options, enum verdict verdict,
                    bool was_trial, double now_s)
{
    struct breaker *breaker = &engine->breaker;
    if (was_trial)
        breaker->on_trial = false;

    /* Requests from before it opened say nothing of how the engine is now. */
    bool counts = was_trial || breaker->state == BREAKER_CLOSED;
    if (options->disable_breaker || !counts || verdict == VERDICT_NONE)
        return;

    if (verdict == VERDICT_FAILURE) {
        if (was_trial || ++breaker->streak >= options->breaker_failures) {
            breaker->retries_s = now_s + options->breaker_open_s;
            change_state(engine, BREAKER_OPEN);
        }
    } else if (!was_trial) {
        breaker->streak = 0;
    } else if (++breaker->streak >= options->breaker_successes) {
        change_state(engine, BREAKER_CLOSED);
        engine->returned_s = now_s;
    }
}
