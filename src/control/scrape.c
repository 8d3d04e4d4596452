/* Reads an engine's metrics for its cache size, for others' load, and for signs of a restart. */
#include "control/watch.h"

#include "base/clock.h"
#include "base/log.h"

/* A sample stands in for this many intervals, and then the engine's load is unknown. */
enum {
    SAMPLE_LIFE_INTERVALS = 3
};
static const double requests_max = 1e6;

static void take_load(struct watch *watch, const struct engine_stats *stats)
{
    struct target *target = &watch->engine->target;

    /* The page was made at some moment during the scrape, so allow for ours at either end. */
    double ours = MAX(watch->in_flight_before_scrape, target->load.in_flight);
    double foreign = MIN(MAX(stats->running + stats->waiting - ours, 0), requests_max);
    double waiting = MIN(stats->waiting, foreign);

    double now_s = clock_now_s();
    target->foreign.running = (uint32_t)(foreign - waiting);
    target->foreign.waiting = (uint32_t)waiting;
    target->foreign.sampled_s = now_s;
    target->foreign.expires_s =
        now_s + SAMPLE_LIFE_INTERVALS * watch->monitor->options->scrape_interval_s;
}

static void take_stats(struct watch *watch, const struct engine_stats *stats)
{
    struct engine *engine = watch->engine;

    /* If the restart was noticed some other way, what has been recorded since is good. */
    if (engine->target.identity == watch->stats_identity &&
        engine_stats_show_restart(&watch->stats, stats)) {
        log_info("engine %s has restarted; its cache is taken to be empty", engine->url.text);
        engine_restarted(engine);
    }
    watch->stats = *stats;
    watch->stats_identity = engine->target.identity;

    if (stats->cache_tokens >= 1)
        engine->target.cache_tokens = (uint32_t)MIN(stats->cache_tokens, UINT32_MAX);
    if (stats->has_load)
        take_load(watch, stats);
}

static void on_page(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    watch->scrape.fetch = NULL;
    if (result->status == 200) {
        struct engine_stats stats = engine_stats_read(result->body);
        take_stats(watch, &stats);
    }
    cycle_rest(&watch->scrape, watch->monitor->options->scrape_interval_s);
}

void scrape_run(void *owner)
{
    struct watch *watch = owner;
    watch->in_flight_before_scrape = watch->engine->target.load.in_flight;
    cycle_fetch(&watch->scrape, "/metrics", on_page);
}
