/* Asks an engine whether it is well and then, before believing it, which models it serves. */
#include "monitor/watch.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"

#include <stdlib.h>

/* An engine that is down is probed this often at least, so that its return is seen soon. */
static const double recovery_pause_s = 1;

/* An engine whose replies made progress this shortly before a failed probe is still working. */
static const double quiet_min_s = 5;

/* Listings are a good part of the cost of watching a large fleet, and seldom bring news. */
enum {
    LARGE_FLEET_ENGINES = 200,
    LARGE_FLEET_PROBES_PER_LISTING = 3
};

static void rest(struct watch *watch)
{
    double interval_s = watch->monitor->options->health_interval_s;
    watch->was_well = watch->engine->healthy && !watch->engine->unreachable;
    cycle_rest(&watch->probe, watch->was_well ? cycle_wait_s(&watch->probe, interval_s)
                                              : MIN(interval_s, recovery_pause_s));
}

static bool wants_listing(const struct watch *watch)
{
    return watch->monitor->watch_count <= LARGE_FLEET_ENGINES || !watch->was_well ||
           watch->engine->card_count == 0 ||
           watch->listed_identity != watch->engine->targets[0]->identity ||
           watch->probes_since_listing >= LARGE_FLEET_PROBES_PER_LISTING;
}

/* `fault` is NULL if the probe passed. */
static void judge(struct watch *watch, const char *fault)
{
    const struct options *options = watch->monitor->options;
    struct engine *engine = watch->engine;
    bool passed = fault == NULL;

    if (!passed && !watch->probe.has_run)
        log_warning("engine %s is not ready: %s", engine->url.text, fault);

    /* A new engine has no record of failure to outweigh. */
    int64_t successes_needed = watch->was_ever_healthy ? options->health_successes : 1;
    watch->contrary_probes = passed == engine->healthy ? 0 : watch->contrary_probes + 1;
    if (watch->contrary_probes < (passed ? successes_needed : options->health_failures))
        return;

    watch->contrary_probes = 0;
    if (passed && watch->monitor->has_settled)
        engine->returned_s = clock_now_s();
    if (passed && !watch->was_ever_healthy)
        engine->first_healthy_s = engine->returned_s;
    watch->was_ever_healthy = true;
    engine->healthy = passed;
    fleet_announce_change(engine->fleet);
    if (passed && watch->scrape.has_run && !watch->has_page)
        cycle_hasten(&watch->scrape);
    if (passed)
        log_info("engine %s is healthy", engine->url.text);
    else
        log_warning("engine %s is unhealthy: %s", engine->url.text, fault);
}

static void settle_priority_order(const struct watch *watch)
{
    fleet_set_priority_order(watch->engine,
                             watch->listed_make == MAKE_SGLANG && !watch->reverses_order);
}

static void on_server_info(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    watch->probe.fetch = NULL;
    if (fetch_was_answered(result)) {
        struct json root;
        json_parse(result->body, &root, NULL);
        watch->engine->heeds_priority = json_is_true(json_get(root, "enable_priority_scheduling"));
        watch->reverses_order = json_is_true(json_get(root, "schedule_low_priority_values_first"));
        json_done();
        watch->gave_order = watch->engine->targets[0]->identity;
        settle_priority_order(watch);
    }
    rest(watch);
}

static enum engine_make make_of_card(struct json card)
{
    struct json owner = json_get(card, "owned_by");
    if (json_string_is(owner, "vllm"))
        return MAKE_VLLM;
    if (json_string_is(owner, "sglang"))
        return MAKE_SGLANG;
    return json_string_is(owner, "llamacpp") ? MAKE_LLAMA_CPP : MAKE_UNKNOWN;
}

static void learn_models(struct watch *watch, struct slice page)
{
    struct json root;
    json_parse(page, &root, NULL);
    struct json data = json_get(root, "data");
    if (json_type(data) != JSON_ARRAY)
        return;

    struct buffer listed = {0};
    struct buffer storage = {0};
    struct json card;
    for (struct json_cursor at = json_items(data); json_next_item(&at, &card);) {
        watch->listed_make = make_of_card(card);
        bool is_from_sglang = watch->listed_make == MAKE_SGLANG;
        struct slice name = json_string(json_get(card, "id"), &storage);
        uint64_t context_tokens;
        if (!json_to_unsigned(json_get(card, "max_model_len"), &context_tokens))
            context_tokens = 0;
        struct listed_model model = {slice_of(slice_duplicate(name)), json_text(card),
                                     json_is_set(json_get(card, "parent")),
                                     (uint32_t)MIN(context_tokens, UINT32_MAX), is_from_sglang};
        listed.failed |= name.data && !model.name.data;
        BUFFER_PUSH(&listed, model);
        if (listed.failed)
            free((void *)model.name.data);
    }

    const struct listed_model *models = (const void *)listed.data;
    size_t count = listed.length / sizeof *models;
    if (!listed.failed && !storage.failed)
        fleet_learn_models(watch->engine, models, count);
    watch_settle_make(watch);
    settle_priority_order(watch);
    for (size_t i = 0; i < count; i++)
        free((void *)models[i].name.data);
    buffer_free(&listed);
    buffer_free(&storage);
}

static bool must_list(const struct watch *watch)
{
    return watch->engine->sources == 1U << SOURCE_KUBERNETES &&
           watch->monitor->options->pods_must_list_models;
}

static void on_models(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    watch->probe.fetch = NULL;

    watch->engine->listing_status = result->status;
    if (result->status == 404 && watch->engine->probe_status == 404 && !watch->probe.has_run)
        log_warning("engine %s answers 404 to both its probe and /v1/models; is the URL right?",
                    watch->engine->url.text);

    /* A listing that fails leaves the last one standing. */
    if (result->status == 200)
        learn_models(watch, result->body);
    else if (result->status == 401 && !watch->probe.has_run)
        log_warning("engine %s will not list its models without a key: set --api-key",
                    watch->engine->url.text);
    json_done();

    /* Until it has answered once, taking it to be like the others could misroute requests. */
    if (fetch_was_answered(result)) {
        watch->has_listed = true;
        watch->listed_identity = watch->engine->targets[0]->identity;
        watch->probes_since_listing = 0;
    }
    if (must_list(watch) && watch->engine->card_count == 0)
        judge(watch, "it lists no model at /v1/models");
    else if (!watch->engine->declared)
        judge(watch, watch->has_listed ? NULL : "it does not answer /v1/models");

    if (watch->listed_make == MAKE_SGLANG &&
        watch->gave_order != watch->engine->targets[0]->identity)
        cycle_fetch(&watch->probe, "/server_info", watch->monitor->options->monitor_query_timeout_s,
                    on_server_info);
    else
        rest(watch);
}

/*
 * Requests would wait for many minutes on an engine that has frozen. They stay on one that still
 * makes progress. One that refuses connections may be finishing them before it exits, which only
 * streams would show: after SIGTERM, llama.cpp leaves its streams open and writes no more.
 */
static void release_requests(struct watch *watch, enum call_failure failure)
{
    struct engine *engine = watch->engine;
    bool is_quiet = engine->record.output_s < MAX(engine->down_s, watch->probed_s - quiet_min_s);
    bool was_silent = engine->is_silent;
    engine->is_silent = !engine->healthy && is_quiet;
    engine->is_unresponsive = engine->is_silent && failure != CALL_FAILURE_REFUSED;
    if ((engine->is_unresponsive || (engine->is_silent && !was_silent)) && watch->was_ever_healthy)
        fleet_announce_change(engine->fleet);
}

static void on_health(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    watch->probe.fetch = NULL;

    watch->engine->probe_status = result->status;
    if (call_failed_to_connect(result->failure))
        engine_not_reached(watch->engine, result->failure == CALL_FAILURE_REFUSED);
    else if (result->status != 0)
        engine_reached(watch->engine);

    /* A server that has no such route, or keeps it behind a key, has still shown it is alive. */
    if (fetch_was_answered(result)) {
        watch->engine->is_down = watch->engine->is_silent = watch->engine->is_unresponsive = false;
        watch->engine->record.alive_s = watch->probed_s;
        watch->probes_since_listing++;
        bool lists = wants_listing(watch);
        if (watch->engine->declared || !lists)
            judge(watch, NULL);
        if (lists)
            cycle_fetch(&watch->probe, "/v1/models",
                        watch->monitor->options->monitor_query_timeout_s, on_models);
        else
            rest(watch);
        return;
    }

    char status[32];
    snprintf(status, sizeof status, "its probe got status %d", result->status);
    if (result->failure != CALL_FAILURE_LOCAL) {
        bool was_silent = result->failure == CALL_FAILURE_TIMEOUT;
        engine_found_down(watch->engine, was_silent ? watch->probed_s : clock_now_s());
        judge(watch, result->cause ? result->cause : status);
        release_requests(watch, result->failure);
    }
    rest(watch);
}

void probe_run(void *owner)
{
    struct watch *watch = owner;
    struct monitor *monitor = watch->monitor;
    struct engine *engine = watch->engine;
    if (watch->probe.is_urgent)
        watch->listed_identity = 0;
    watch->probe.is_urgent = false;
    watch->probed_s = clock_now_s();

    /* An old connection that still works does not show that a new one can be made. */
    struct stream *kept;
    while (engine->unreachable && (kept = http_pool_take(&monitor->pool, &engine->url)))
        stream_close(kept);

    cycle_fetch(&watch->probe, monitor->options->health_path, monitor->options->health_timeout_s,
                on_health);
}

/* Until a probe clears the engine, no request that fails there can be found to have killed it. */
static bool has_unprobed_breakdown(const struct watch *watch)
{
    const struct track_record *record = &watch->engine->record;
    double telling_s = record->broken_s + ENGINE_DYING_S;
    return record_may_be_dying(record) && watch->probed_s < telling_s && telling_s < clock_now_s();
}

void probe_look_in(void *owner)
{
    struct monitor *monitor = owner;
    LIST_EACH (link, &monitor->watches) {
        struct watch *watch = CONTAINER_OF(link, struct watch, link);
        if ((watch->engine->unreachable || has_unprobed_breakdown(watch)) && watch->was_well &&
            !watch->probe.fetch)
            cycle_hasten(&watch->probe);
    }
    alarm_set(monitor->look_in, recovery_pause_s);
}
