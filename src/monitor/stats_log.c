#include "monitor/stats_log.h"

#include "base/clock.h"
#include "base/log.h"
#include "placement/activity.h"

#include <math.h>
#include <stdlib.h>

struct stats_log {
    const struct control *control;
    struct alarm *alarm;
};

static const char *describe_state(const struct engine *engine)
{
    if (!engine->healthy)
        return "unhealthy";
    if (engine->asleep)
        return "asleep";
    return engine->drained ? "drained" : "healthy";
}

static void log_engine(const struct control *control, const struct engine *engine)
{
    static const struct {
        enum figure figure;
        double scale;
        const char *format;
    } figures[] = {
        {FIGURE_WAITING, 1, ", %.0f waiting in its queue"},
        {FIGURE_CACHE_USAGE, 100, ", cache %.0f%% full"},
        {FIGURE_HIT_RATE, 100, ", hit rate %.0f%%"},
    };

    double now_s = clock_now_s();
    struct activity activity = activity_of(&control->placement->lease_table, engine, now_s);
    struct buffer known = {0};
    if (activity.latency_s >= 0)
        buffer_printf(&known, ", mean latency %.3f s", activity.latency_s);
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        double value = engine_figure(engine, figures[i].figure, now_s);
        if (!isnan(value))
            buffer_printf(&known, figures[i].format, value * figures[i].scale);
    }

    log_info("stats of %s: %s, %.2f requests/s, %u prefilling, %u decoding%.*s", engine->url.text,
             describe_state(engine), activity.requests_per_s, activity.prefilling,
             activity.decoding, SLICE_PRINT(buffer_slice(&known)));
    buffer_free(&known);
}

static void log_fleet(void *owner)
{
    struct stats_log *stats = owner;
    const struct control *control = stats->control;
    struct fleet_view *view = control->options->log_stats ? fleet_view(control->fleet) : NULL;
    for (size_t i = 0; view && i < view->engine_count; i++)
        log_engine(control, view->engines[i]);
    fleet_view_release(view);
    alarm_set(stats->alarm, control->options->log_stats_interval_s);
}

/* The part runs even while the option is off, since a reload may turn the option on. */
static bool start(const struct control *control, void **state, struct problem *problem)
{
    struct stats_log *stats = *state = malloc(sizeof *stats);
    if (stats)
        *stats = (struct stats_log){control, alarm_create(control->loop, log_fleet, stats)};
    if (!stats || !stats->alarm)
        return problem_set(problem, "out of memory");
    alarm_set(stats->alarm, control->options->log_stats_interval_s);
    return true;
}

static void stop(void *state)
{
    struct stats_log *stats = state;
    alarm_destroy(stats->alarm);
    free(stats);
}

const struct control_part stats_log_part = {start, stop};
