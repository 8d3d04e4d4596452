/* Asks an engine whether it is well and then, before believing it, which models it serves. */
#include "control/watch.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"

#include <math.h>
#include <stdlib.h>

/* An engine that is down is probed this often at least, so that its return is seen soon. */
static const double recovery_pause_s = 1;

static bool is_well(const struct engine *engine)
{
    return engine->healthy && !engine->unreachable;
}

/* Requests may find the engine unreachable at any time, so look in on it until it is due. */
static void doze(struct watch *watch, double left_s)
{
    cycle_rest(&watch->probe, left_s - (ceil(left_s / recovery_pause_s) - 1) * recovery_pause_s);
}

static void rest(struct watch *watch)
{
    double interval_s = watch->monitor->options->health_interval_s;
    double wait_s = cycle_wait_s(&watch->probe, interval_s);
    watch->probe_due_s = loop_now_s(watch->monitor->pool.loop) + wait_s;
    if (is_well(watch->engine))
        doze(watch, wait_s);
    else
        cycle_rest(&watch->probe, MIN(interval_s, recovery_pause_s));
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
    watch->was_ever_healthy = true;
    engine->healthy = passed;
    if (passed && watch->scrape.has_run && !watch->has_page)
        cycle_hasten(&watch->scrape);
    if (passed)
        log_info("engine %s is healthy", engine->url.text);
    else
        log_warning("engine %s is unhealthy: %s", engine->url.text, fault);
}

static void learn_models(struct engine *engine, struct slice page)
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
        struct slice name = json_string(json_get(card, "id"), &storage);
        struct listed_model model = {slice_of(slice_duplicate(name)), json_text(card),
                                     json_is_set(json_get(card, "parent"))};
        listed.failed |= name.data && !model.name.data;
        BUFFER_PUSH(&listed, model);
        if (listed.failed)
            free((void *)model.name.data);
    }

    const struct listed_model *models = (const void *)listed.data;
    size_t count = listed.length / sizeof *models;
    if (!listed.failed && !storage.failed)
        fleet_learn_models(engine, models, count);
    for (size_t i = 0; i < count; i++)
        free((void *)models[i].name.data);
    buffer_free(&listed);
    buffer_free(&storage);
}

static void on_models(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    watch->probe.fetch = NULL;

    /* A listing that fails leaves the last one standing. */
    if (result->status == 200)
        learn_models(watch->engine, result->body);
    else if (result->status == 401 && !watch->probe.has_run)
        log_warning("engine %s will not list its models without a key: set --api-key",
                    watch->engine->url.text);
    json_done();

    /* Until it has answered once, taking it to be like the others could misroute requests. */
    watch->has_listed |= result->status != 0 && result->status < 500;
    if (!watch->engine->declared)
        judge(watch, watch->has_listed ? NULL : "it does not answer /v1/models");
    rest(watch);
}

static void on_health(void *owner, const struct http_fetched *result)
{
    struct watch *watch = owner;
    watch->probe.fetch = NULL;

    if (http_failed_to_connect(result->failure))
        engine_not_reached(watch->engine, result->failure == HTTP_FAILURE_REFUSED);
    else if (result->status != 0)
        engine_reached(watch->engine);

    /* A server that has no such route, or keeps it behind a key, has still shown it is alive. */
    if (result->status != 0 && result->status < 500) {
        if (watch->engine->declared)
            judge(watch, NULL);
        cycle_fetch(&watch->probe, "/v1/models", watch_query_timeout_s(watch), on_models);
        return;
    }

    char status[32];
    snprintf(status, sizeof status, "its probe got status %d", result->status);
    if (result->failure != HTTP_FAILURE_LOCAL)
        judge(watch, result->cause ? result->cause : status);
    rest(watch);
}

void probe_run(void *owner)
{
    struct watch *watch = owner;
    struct monitor *monitor = watch->monitor;
    struct engine *engine = watch->engine;
    double left_s = watch->probe_due_s - loop_now_s(monitor->pool.loop);
    if (is_well(engine) && !watch->probe.is_urgent && left_s > 0.002) {
        doze(watch, left_s);
        return;
    }

    /* An old connection that still works does not show that a new one can be made. */
    struct stream *kept;
    while (engine->unreachable && (kept = http_pool_take(&monitor->pool, &engine->url)))
        stream_close(kept);

    watch->probe.is_urgent = false;
    cycle_fetch(&watch->probe, monitor->options->health_path, monitor->options->health_timeout_s,
                on_health);
}
