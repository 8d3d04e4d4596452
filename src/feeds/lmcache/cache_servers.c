#include "feeds/lmcache/cache_servers.h"

#include "base/json.h"
#include "base/log.h"
#include "feeds/lmcache/settings.h"
#include "http/fetch.h"

#include <stdlib.h>

struct poller {
    const struct control *control;
    struct lmcache_settings settings;
    struct url url;
    struct http_pool pool;
    struct alarm *alarm;
    struct http_fetch *fetch;
    bool is_failing;
};

/* Engines may share a server, but an address with two servers says nothing. */
static uint64_t find_by_address(struct json instances, const struct engine *engine)
{
    uint64_t found = 0;
    struct json instance;
    for (struct json_cursor at = json_items(instances); json_next_item(&at, &instance);) {
        if (!json_string_is(json_get(instance, "ip"), engine->url.host))
            continue;
        if (found)
            return 0;
        found = cache_server_id(json_raw_string(json_get(instance, "instance_id")));
    }
    return found;
}

/* False means that the reply lists nothing, so engines keep the servers that they had. */
static bool assign(const struct poller *poller, struct slice reply)
{
    struct json root;
    json_parse(reply, &root, NULL);
    struct json instances = json_get(root, "instances");
    bool is_list = json_type(instances) == JSON_ARRAY;

    struct fleet_view *view = fleet_view(poller->control->fleet);
    for (size_t i = 0; view && i < view->engine_count; i++) {
        struct engine *engine = view->engines[i];
        const struct lmcache_setting *setting =
            lmcache_setting_of_engine(&poller->settings, &engine->url);
        if (setting)
            engine->feed.cache_server = cache_server_id(slice_of(setting->instance));
        else if (is_list)
            engine->feed.cache_server = find_by_address(instances, engine);
    }
    fleet_view_release(view);
    json_done();
    return is_list;
}

static void on_instances(void *owner, const struct http_fetched *result)
{
    struct poller *poller = owner;
    poller->fetch = NULL;
    bool learnt = assign(poller, result->status == 200 ? result->body : NO_SLICE);
    if (!learnt && !poller->is_failing)
        log_warning("cannot learn LMCache's cache servers from %s/instances: %s", poller->url.text,
                    http_fetched_fault(result, "it has no list of instances").message);
    poller->is_failing = !learnt;
    alarm_set(poller->alarm, poller->control->options->lmcache_sweep_interval_s);
}

static void ask(void *owner)
{
    struct poller *poller = owner;
    struct http_fetch_plan plan = {
        .url = &poller->url,
        .path = "/instances",
        .reply_bytes_max = 4 * MIB,
        .timeout_s = poller->control->options->health_timeout_s,
    };
    poller->fetch = http_fetch_start(&poller->pool, &plan, on_instances, poller);
    if (!poller->fetch)
        on_instances(poller, &(struct http_fetched){.cause = "out of memory"});
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    if (!control->options->lmcache_coordinator)
        return true;
    struct poller *poller = *state = calloc(1, sizeof *poller);
    if (!poller)
        return problem_set(problem, "out of memory");

    poller->control = control;
    http_pool_init(&poller->pool, control->loop, 0);
    poller->alarm = alarm_create(control->loop, ask, poller);
    if (!poller->alarm)
        return problem_set(problem, "out of memory");
    alarm_set(poller->alarm, 0);
    return lmcache_settings_read(&poller->settings, control->options, problem) &&
           url_parse(slice_of(control->options->lmcache_coordinator), &poller->url, problem);
}

static void stop(void *state)
{
    struct poller *poller = state;
    http_fetch_cancel(poller->fetch);
    http_pool_empty(&poller->pool);
    alarm_destroy(poller->alarm);
    lmcache_settings_free(&poller->settings);
    free(poller);
}

const struct control_part cache_servers_part = {start, stop};
