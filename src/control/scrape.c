/* Reads an engine's metrics for its cache size, for others' load, and for signs of a restart. */
#include "control/watch.h"

#include "base/clock.h"
#include "base/log.h"

/* A sample stands in for this many intervals, and then the engine's load is unknown. */
enum {
    SAMPLE_LIFE_INTERVALS = 3
};
static const double requests_max = 1e6;

/* Other replicas' requests are known more freshly than a scrape could tell. */
static uint32_t known_requests(const struct target *target)
{
    return target->load.in_flight + target->peers.in_flight;
}

static void take_load(struct watch *watch, size_t position, const struct cache_stats *stats)
{
    struct target *target = watch->engine->targets[position];

    /* The page was made at some moment during the scrape, so allow for ours at either end. */
    double ours = MAX(watch->in_flight_before_scrape[position], known_requests(target));
    double foreign = MIN(MAX(stats->running + stats->waiting - ours, 0), requests_max);
    double waiting = MIN(stats->waiting, foreign);

    double now_s = clock_now_s();
    target->foreign.running = (uint32_t)(foreign - waiting);
    target->foreign.waiting = (uint32_t)waiting;
    target->foreign.sampled_s = now_s;
    target->foreign.expires_s =
        now_s + SAMPLE_LIFE_INTERVALS * watch->monitor->options->scrape_interval_s;
}

/* NULL if the page says nothing of this target. */
static const struct cache_stats *stats_of(const struct engine_stats *stats, struct target *target)
{
    if (target->rank == NO_RANK)
        return &stats->total;
    for (size_t i = 0; i < stats->rank_count; i++) {
        if (engine_target(target->engine, (uint32_t)stats->ranks[i]) == target)
            return &stats->of_rank[i];
    }
    return NULL;
}

static void look_for_restart(struct watch *watch, const struct process_stats *process)
{
    struct engine *engine = watch->engine;

    /* If the restart was noticed some other way, what has been recorded since is good. */
    if (engine->targets[0]->identity == watch->process_identity &&
        process_stats_show_restart(&watch->process, process)) {
        log_info("engine %s has restarted; its cache is taken to be empty", engine->url.text);
        engine_restarted(engine);
    }
    watch->process = *process;
    engine->started_unix_s = process->started_unix_s;
}

static void take_page(struct watch *watch, struct slice page)
{
    struct engine *engine = watch->engine;
    struct engine_stats stats;
    engine_stats_read(page, &stats);
    look_for_restart(watch, &stats.process);
    ranks_set(watch, &stats);
    watch->process_identity = engine->targets[0]->identity;

    for (size_t i = 0; i < engine->target_count; i++) {
        const struct cache_stats *own = stats_of(&stats, engine->targets[i]);
        if (own && own->cache_tokens >= 1)
            engine->targets[i]->cache_tokens = (uint32_t)MIN(own->cache_tokens, UINT32_MAX);
        if (own && stats.process.has_load)
            take_load(watch, i, own);
    }
}

static void on_page(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    watch->scrape.fetch = NULL;
    if (result->status == 200)
        take_page(watch, result->body);
    cycle_rest(&watch->scrape, watch->monitor->options->scrape_interval_s);
}

void scrape_run(void *owner)
{
    struct watch *watch = owner;
    watch->scrape.is_urgent = false;
    for (size_t i = 0; i < watch->engine->target_count; i++)
        watch->in_flight_before_scrape[i] = known_requests(watch->engine->targets[i]);
    cycle_fetch(&watch->scrape, "/metrics", on_page);
}
