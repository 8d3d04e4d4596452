/*
 * Each interval is cut into turns, and engines are dealt to them. So a large fleet's calls neither
 * come all at once nor wake the loop one by one. An engine's scrape falls between two of its
 * probes, which keeps one connection in use, where otherwise every call would open its own.
 */
#include "monitor/watch.h"

#include <math.h>
#include <stdlib.h>

#define REPLY_BYTES_MAX (16 * MIB)

enum {
    TURNS = 50,
    SCRAPE_LAG_TURNS = 20
};
static const double shortage_pause_s = 1;

/* The longest that a new engine's first probe waits for the scrape that shows if it sleeps. */
static const double scrape_head_start_s = 1;

void cycle_fetch(struct cycle *cycle, const char *path, double timeout_s, http_fetch_done *done)
{
    struct monitor *monitor = cycle->watch->monitor;
    struct http_fetch_plan plan = {
        .url = &cycle->watch->engine->url,
        .path = path,
        .bearer = monitor->options->api_key,
        .reply_bytes_max = REPLY_BYTES_MAX,
        .timeout_s = timeout_s,
    };
    cycle->fetch = http_fetch_start(&monitor->pool, &plan, done, cycle->watch);
    if (!cycle->fetch)
        cycle_rest(cycle, shortage_pause_s);
}

double cycle_wait_s(const struct cycle *cycle, double interval_s)
{
    const struct monitor *monitor = cycle->watch->monitor;
    double intervals = (loop_now_s(monitor->pool.loop) - monitor->started_s) / interval_s;
    double since_turn = intervals - (double)cycle->turn / TURNS;
    return (round(since_turn) + 1 - since_turn) * interval_s;
}

void cycle_rest(struct cycle *cycle, double pause_s)
{
    struct monitor *monitor = cycle->watch->monitor;
    alarm_set(cycle->alarm, cycle->is_urgent ? 0 : pause_s);
    if (cycle->has_run)
        return;
    cycle->has_run = true;
    monitor_release(monitor);
}

void monitor_hold(struct monitor *monitor)
{
    monitor->first_runs_pending++;
    monitor->was_held = true;
}

void monitor_hold_briefly(struct monitor *monitor)
{
    monitor->first_runs_pending++;
}

bool monitor_has_only_one_hold(const struct monitor *monitor)
{
    return monitor->first_runs_pending == 1;
}

void monitor_release(struct monitor *monitor)
{
    if (--monitor->first_runs_pending == 0 && !monitor->has_settled) {
        monitor->has_settled = true;
        monitor->settled(monitor->owner);
    }
}

void cycle_hasten(struct cycle *cycle)
{
    /* A reply that is on its way may be older than whatever made the matter urgent. */
    cycle->is_urgent = true;
    if (!cycle->fetch)
        alarm_set(cycle->alarm, 0);
}

static bool cycle_start(struct cycle *cycle, struct watch *watch, void (*run)(void *watch),
                        double delay_s)
{
    cycle->watch = watch;
    cycle->alarm = alarm_create(watch->monitor->pool.loop, run, watch);
    if (!cycle->alarm)
        return false;
    watch->monitor->first_runs_pending++;
    alarm_set(cycle->alarm, delay_s);
    return true;
}

static void cycle_stop(struct cycle *cycle)
{
    if (cycle->alarm && !cycle->has_run)
        monitor_release(cycle->watch->monitor);
    http_fetch_cancel(cycle->fetch);
    alarm_destroy(cycle->alarm);
}

static void end_watch(struct watch *watch)
{
    cycle_stop(&watch->probe);
    cycle_stop(&watch->scrape);
    watch->engine->watch = NULL;
    engine_release(watch->engine);
    list_remove(&watch->link);
    watch->monitor->watch_count--;
    free(watch);
}

void monitor_init(struct monitor *monitor, struct loop *loop, const struct options *options,
                  void (*settled)(void *owner), void *owner)
{
    *monitor = (struct monitor){.options = options, .settled = settled, .owner = owner};
    monitor->started_s = loop_now_s(loop);
    list_init(&monitor->watches);
    http_pool_init(&monitor->pool, loop, 0);
    monitor_follow_options(monitor);
}

void monitor_follow_options(struct monitor *monitor)
{
    monitor->pool.idle_timeout_s = monitor->options->monitor_idle_timeout_s;
}

void monitor_forget(struct monitor *monitor, const struct engine *engine)
{
    (void)monitor;
    if (engine->watch)
        end_watch(engine->watch);
}

void monitor_refresh(struct monitor *monitor, const struct engine *engine)
{
    (void)monitor;
    if (!engine->watch)
        return;
    engine->watch->lacks_sleep_route = 0;
    cycle_hasten(&engine->watch->probe);
    cycle_hasten(&engine->watch->scrape);
}

bool monitor_watch(struct monitor *monitor, struct engine *engine)
{
    if (engine->watch)
        return true;

    if (!monitor->look_in) {
        monitor->look_in = alarm_create(monitor->pool.loop, probe_look_in, monitor);
        if (!monitor->look_in)
            return false;
        alarm_set(monitor->look_in, 0);
    }

    struct watch *watch = malloc(sizeof *watch);
    if (!watch)
        return false;
    *watch = (struct watch){.monitor = monitor, .engine = engine_retain(engine)};
    list_append(&monitor->watches, &watch->link);
    monitor->watch_count++;
    engine->watch = watch;
    watch->probe.turn = monitor->watches_begun++ % TURNS;
    watch->scrape.turn = watch->probe.turn + SCRAPE_LAG_TURNS;
    ranks_set(watch, &(struct engine_stats){0});

    if (cycle_start(&watch->probe, watch, probe_run, scrape_head_start_s) &&
        cycle_start(&watch->scrape, watch, scrape_run, 0))
        return true;
    end_watch(watch);
    return false;
}

void monitor_stop(struct monitor *monitor)
{
    LIST_EACH (link, &monitor->watches)
        end_watch(CONTAINER_OF(link, struct watch, link));
    alarm_destroy(monitor->look_in);
    http_pool_empty(&monitor->pool);
}
