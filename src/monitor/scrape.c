/*
 * Reads an engine's metrics for its cache size, others' load, sleep and signs of a restart. What a
 * page leaves out is asked next: llama.cpp's cache size, or whether another engine sleeps.
 */
#include "monitor/watch.h"

#include "base/clock.h"
#include "base/json.h"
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

static double expiry_s(const struct watch *watch)
{
    return clock_now_s() + SAMPLE_LIFE_INTERVALS * watch->monitor->options->scrape_interval_s;
}

static void take_load(struct watch *watch, size_t position, const struct cache_stats *stats)
{
    struct target *target = watch->engine->targets[position];

    /* The page was made at some moment during the scrape, so allow for ours at either end. */
    double ours = MAX(watch->in_flight_before_scrape[position], known_requests(target));
    double foreign = MIN(MAX(stats->running + stats->waiting - ours, 0), requests_max);
    double waiting = MIN(stats->waiting, foreign);

    target->foreign.running = (uint32_t)(foreign - waiting);
    target->foreign.waiting = (uint32_t)waiting;
    target->foreign.sampled_s = clock_now_s();
    target->foreign.expires_s = expiry_s(watch);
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

static void take_adapters(struct engine *engine, const struct adapter_stats *adapters)
{
    engine->adapter_slots = (uint32_t)MIN(adapters->slots, UINT32_MAX);
    for (uint32_t i = 0; i < adapters->count; i++)
        engine->scraped_adapters[i] = adapters->name_hashes[i];
    engine->scraped_adapter_count = adapters->count;
}

static void take_stats(struct watch *watch, const struct engine_stats *stats)
{
    struct engine *engine = watch->engine;
    look_for_restart(watch, &stats->process);
    ranks_set(watch, stats);
    watch->process_identity = engine->targets[0]->identity;

    for (size_t i = 0; i < engine->target_count; i++) {
        const struct cache_stats *own = stats_of(stats, engine->targets[i]);
        engine->targets[i]->block_tokens = (uint32_t)MIN(stats->block_tokens, UINT32_MAX);
        if (own) {
            tiers_state(watch, engine->targets[i], own);
            tiers_compare_hits(engine->targets[i], own);
        }
        if (own && stats->process.has_load)
            take_load(watch, i, own);
    }
    take_adapters(engine, &stats->adapters);
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        engine->figures[i] = stats->figures[i];
    engine->figures_expire_s = expiry_s(watch);
}

static void rest(struct watch *watch)
{
    watch->scrape.fetch = NULL;
    if (!watch->probe.has_run && !watch->probe.fetch)
        cycle_hasten(&watch->probe);
    cycle_rest(&watch->scrape,
               cycle_wait_s(&watch->scrape, watch->monitor->options->scrape_interval_s));
}

static void on_sleep(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    struct engine *engine = watch->engine;

    /* An engine that knows nothing of sleep is awake. One that fails to answer stays as it was. */
    if (fetch_was_answered(result)) {
        struct json root;
        json_parse(result->status == 200 ? result->body : SLICE("{}"), &root, NULL);
        struct json answer = json_get(root, "is_sleeping");
        engine_found_asleep(engine, json_is_true(answer), watch->sleep_settings_before_scrape);
        if (json_type(answer) != JSON_BOOLEAN)
            watch->lacks_sleep_route = engine->targets[0]->identity;
        json_done();
    }
    rest(watch);
}

static void on_slots(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    struct target *target = watch->engine->targets[0];
    if (fetch_was_answered(result)) {
        struct json root;
        json_parse(result->body, &root, NULL);
        struct json slot = json_get(root, "default_generation_settings");
        uint64_t slots;
        uint64_t slot_tokens;
        if (json_to_unsigned(json_get(root, "total_slots"), &slots) &&
            json_to_unsigned(json_get(slot, "n_ctx"), &slot_tokens) && slots > 0 && slot_tokens > 0)
            tiers_state(watch, target,
                        &(struct cache_stats){.cache_tokens = (double)slots * (double)slot_tokens});
        json_done();
        watch->gave_slots = target->identity;
    }
    rest(watch);
}

static void follow_up(struct watch *watch, const struct engine_stats *stats)
{
    struct engine *engine = watch->engine;
    uint64_t identity = engine->targets[0]->identity;
    double timeout_s = watch->monitor->options->monitor_query_timeout_s;

    bool wants_slots = stats->make == MAKE_LLAMA_CPP && watch->gave_slots != identity;
    bool may_sleep = stats->make == MAKE_VLLM || stats->make == MAKE_UNKNOWN || engine->asleep;

    /* The metrics of some vLLM releases say "awake" once any part of it has been woken. */
    bool may_ask = watch->lacks_sleep_route != identity;
    bool is_in_doubt = engine->asleep && !stats->asleep && may_ask;

    if (stats->tells_of_sleep && !is_in_doubt) {
        engine_found_asleep(engine, stats->asleep, watch->sleep_settings_before_scrape);
        rest(watch);
    } else if (wants_slots) {
        cycle_fetch(&watch->scrape, "/props", timeout_s, on_slots);
    } else if (may_sleep && may_ask) {
        cycle_fetch(&watch->scrape, "/is_sleeping", timeout_s, on_sleep);
    } else {
        rest(watch);
    }
}

static void on_page(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    watch->has_page = fetch_was_answered(result);

    struct engine_stats stats = {0};
    if (result->status == 200) {
        engine_stats_read(result->body, &stats);
        take_stats(watch, &stats);
    } else {
        ranks_set(watch, &stats); /* A reload may have changed those that the settings give. */
        for (size_t i = 0; i < watch->engine->target_count; i++)
            tiers_state(watch, watch->engine->targets[i], &stats.total);
    }

    if (result->status == 200) {
        watch->scraped_make = stats.make;
        watch_settle_make(watch);
    }

    /* A sleeper whose metrics hang must still be seen to wake. */
    if (result->status != 0 || watch->engine->asleep)
        follow_up(watch, &stats);
    else
        rest(watch);
}

void scrape_run(void *owner)
{
    struct watch *watch = owner;
    watch->scrape.is_urgent = false;
    watch->sleep_settings_before_scrape = watch->engine->sleep_settings;
    for (size_t i = 0; i < watch->engine->target_count; i++)
        watch->in_flight_before_scrape[i] = known_requests(watch->engine->targets[i]);
    cycle_fetch(&watch->scrape, "/metrics", watch->monitor->options->health_timeout_s, on_page);
}
