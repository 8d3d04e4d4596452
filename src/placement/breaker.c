#include "placement/breaker.h"

#include "base/log.h"
#include "metrics/metrics.h"

#include <math.h>

/* A trial that has not failed after this long is going well, and need not hold up the next. */
static const double trial_turn_s = 1;

static void change_state(struct engine *engine, enum breaker_state state)
{
    static const char *const names[] = {"closed", "open", "half_open"};
    struct breaker *breaker = &engine->breaker;
    metrics_count(METRIC_BREAKER_TRANSITIONS,
                  LABELS(engine->url.text, names[breaker->state], names[state]));

    /* A broken engine fails a trial every few seconds, which would fill the log. */
    enum log_level level = state == BREAKER_CLOSED ? LOG_INFO : LOG_DEBUG;
    LOG_AT(breaker->state == BREAKER_CLOSED ? LOG_WARNING : level,
           "engine %s: circuit breaker is %s", engine->url.text, names[state]);
    breaker->state = state;
    breaker->streak = 0;
}

bool breaker_enter(struct engine *engine, const struct options *options, double now_s)
{
    struct breaker *breaker = &engine->breaker;
    if (breaker->state == BREAKER_CLOSED)
        return false;
    if (breaker->state == BREAKER_OPEN)
        change_state(engine, BREAKER_HALF_OPEN);

    /* On an engine that stalls, a trial that has not failed yet is no good sign. */
    bool may_overlap = options->breaker_adapts && breaker->fault != FAULT_STALL;
    breaker->next_trial_s = may_overlap ? now_s + trial_turn_s : INFINITY;
    return true;
}

void breaker_count_fault(struct engine *engine, const struct options *options, enum fault fault,
                         double now_s)
{
    struct breaker *breaker = &engine->breaker;
    breaker->fault = fault;
    if (options->disable_breaker || breaker->state != BREAKER_CLOSED ||
        ++breaker->streak < options->breaker_failures)
        return;
    breaker->next_trial_s = now_s + options->breaker_open_s;
    change_state(engine, BREAKER_OPEN);
}

void breaker_count_success(struct engine *engine, const struct options *options, bool was_trial,
                           double now_s)
{
    /* A request from before the breaker opened says nothing of how the engine is now. */
    struct breaker *breaker = &engine->breaker;
    if (breaker->state == BREAKER_CLOSED) {
        breaker->streak = 0;
    } else if (was_trial && breaker->state == BREAKER_HALF_OPEN) {
        breaker->next_trial_s = now_s;
        if (++breaker->streak >= options->breaker_successes)
            change_state(engine, BREAKER_CLOSED);
    }
}

void breaker_fail_trial(struct engine *engine, const struct options *options, double now_s)
{
    struct breaker *breaker = &engine->breaker;
    if (breaker->state != BREAKER_HALF_OPEN)
        return;

    /* A trial that stalled has already kept the engine out for as long as it lasted. */
    bool is_brief = options->breaker_adapts && breaker->fault == FAULT_STALL;
    breaker->next_trial_s = now_s + (is_brief ? trial_turn_s : options->breaker_open_s);
    change_state(engine, BREAKER_OPEN);
}

void breaker_put_off_trial(struct engine *engine, double now_s)
{
    if (engine->breaker.state == BREAKER_HALF_OPEN)
        engine->breaker.next_trial_s = now_s + trial_turn_s;
}

void breaker_void_trial(struct engine *engine, double now_s)
{
    if (engine->breaker.state != BREAKER_CLOSED)
        engine->breaker.next_trial_s = now_s;
}
