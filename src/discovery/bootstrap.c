/*
 * An id names one process. So it is dropped as soon as its target's identity changes, since a
 * decode engine would wait in vain for the old one, but it outlasts a query that merely fails.
 */
#include "discovery/bootstrap.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "fleet/connector_state.h"
#include "http/fetch.h"
#include "monitor/monitor.h"

#include <stdio.h>
#include <stdlib.h>

static const double tick_s = 0.05;
static const double first_retry_s = 0.1;

/* Also the pause after a success, which catches restarts that nothing else has shown. */
static const double pause_max_s = 5;

/* The questioning of one prefill engine's bootstrap server. */
struct inquiry {
    struct list link;
    struct engine *engine;
    uint64_t identities[RANKS_MAX + 1]; /* The targets' identities at the last look. */

    struct url url;
    struct http_fetch *fetch;
    double due_s;
    double retry_s;
    bool is_failing;
};

struct bootstrap {
    const struct control *control;
    struct http_pool pool;
    struct alarm *tick;
    struct list inquiries; /* In order of URL, as a view's engines are. */
    bool holds_opening;
};

/* As JSON text; absent unless the entry has an id that a kv_peer can hold. */
static struct slice id_of(struct json entry)
{
    struct json id = json_get(entry, "engine_id");
    bool usable = json_type(id) == JSON_STRING && json_raw_string(id).length > 0 &&
                  json_text(id).length < sizeof((struct kv_peer){0}.engine_id);
    return usable ? json_text(id) : NO_SLICE;
}

static struct slice find_any_id(struct json listing)
{
    struct json rank;
    struct json entry;
    for (struct json_cursor at = json_members(listing); json_next_member(&at, &rank, &entry);) {
        struct slice id = id_of(entry);
        if (id.data)
            return id;
    }
    return NO_SLICE;
}

static void write_id(struct target *target, struct slice id)
{
    struct kv_peer peer = fleet_read_peer(target);
    if (slice_is(id, peer.engine_id))
        return;
    snprintf(peer.engine_id, sizeof peer.engine_id, "%.*s", SLICE_PRINT(id));
    fleet_write_peer(target, &peer);
    if (id.data)
        log_info("engine %s has the Mooncake id %s", target->name, peer.engine_id);
}

/* False means that the listing has no id at all, as while the engine's workers start. */
static bool take_listing(struct engine *engine, struct slice text)
{
    struct json listing;
    json_parse(text, &listing, NULL);
    struct slice any = find_any_id(listing);

    for (size_t i = 0; any.data && i < engine->target_count; i++) {
        struct target *target = engine->targets[i];
        if (target->retired)
            continue;
        char rank[16];
        snprintf(rank, sizeof rank, "%d", MAX(target->rank, 0));
        struct slice own = id_of(json_get(listing, rank));
        write_id(target, own.data ? own : any);
    }
    json_done();
    return any.data != NULL;
}

static void on_listing(void *owner, const struct http_fetched *result)
{
    struct inquiry *inquiry = owner;
    inquiry->fetch = NULL;

    bool learnt = result->status == 200 && take_listing(inquiry->engine, result->body);
    if (!learnt && !inquiry->is_failing)
        log_warning("cannot learn the Mooncake id of engine %s from %s/query: %s",
                    inquiry->engine->url.text, inquiry->url.text,
                    http_fetched_fault(result, "it lists no engine_id").message);
    inquiry->is_failing = !learnt;
    inquiry->due_s = clock_now_s() + (learnt ? pause_max_s : inquiry->retry_s);
    inquiry->retry_s = learnt ? first_retry_s : MIN(2 * inquiry->retry_s, pause_max_s);
}

static void ask(struct bootstrap *bootstrap, struct inquiry *inquiry)
{
    const struct engine *engine = inquiry->engine;
    char text[sizeof inquiry->url.text];
    snprintf(text, sizeof text, "http://%s:%u", url_bracket(engine->url.host).text,
             engine_mooncake_port(engine));

    struct http_fetch_plan plan = {
        .url = &inquiry->url,
        .path = "/query",
        .reply_bytes_max = MIB,
        .timeout_s = bootstrap->control->options->health_timeout_s,
    };
    struct problem problem = {"out of memory"};
    if (url_parse(slice_of(text), &inquiry->url, &problem))
        inquiry->fetch = http_fetch_start(&bootstrap->pool, &plan, on_listing, inquiry);
    if (!inquiry->fetch)
        on_listing(inquiry, &(struct http_fetched){.cause = problem.message});
}

/* Says whether there were any. A rank that comes or goes has a new identity too. */
static bool drop_outdated_ids(struct inquiry *inquiry)
{
    bool any = false;
    for (size_t i = 0; i < inquiry->engine->target_count; i++) {
        struct target *target = inquiry->engine->targets[i];
        uint64_t identity = target->identity;
        if (identity == inquiry->identities[i])
            continue;
        inquiry->identities[i] = identity;
        write_id(target, NO_SLICE);
        any = true;
    }
    return any;
}

static void pursue(struct bootstrap *bootstrap, struct inquiry *inquiry)
{
    if (drop_outdated_ids(inquiry)) {
        http_fetch_cancel(inquiry->fetch); /* The answer may come from the old process. */
        inquiry->fetch = NULL;
        inquiry->due_s = 0;
        inquiry->retry_s = first_retry_s;
    }

    /* The server is part of the engine, so the backoff need not grow while a model loads. */
    bool is_up = inquiry->engine->healthy && !inquiry->engine->unreachable;
    if (is_up && !inquiry->fetch && clock_now_s() >= inquiry->due_s)
        ask(bootstrap, inquiry);
}

static void end_inquiry(struct inquiry *inquiry)
{
    http_fetch_cancel(inquiry->fetch);
    engine_release(inquiry->engine);
    list_remove(&inquiry->link);
    free(inquiry);
}

static bool prefills(const struct engine *engine)
{
    return engine->roles & 1U << ROLE_PREFILL;
}

/* Says whether it did. Without memory for it, the next tick tries again. */
static bool begin_inquiry(struct list *before, struct engine *engine)
{
    struct inquiry *inquiry = prefills(engine) ? calloc(1, sizeof *inquiry) : NULL;
    if (!inquiry)
        return false;
    inquiry->engine = engine_retain(engine);
    list_append(before, &inquiry->link);
    return true;
}

/* Leaves one inquiry for each prefill engine, and says whether any is new. */
static bool reconcile(struct list *inquiries, const struct fleet_view *view)
{
    struct engine **next = view->engines;
    struct engine **end = next + view->engine_count;
    bool any_new = false;

    LIST_EACH (link, inquiries) {
        struct inquiry *inquiry = CONTAINER_OF(link, struct inquiry, link);
        while (next < end && strcmp((*next)->url.text, inquiry->engine->url.text) < 0)
            any_new |= begin_inquiry(link, *next++);
        if (next < end && *next == inquiry->engine && prefills(*next))
            next++;
        else
            end_inquiry(inquiry);
    }
    while (next < end)
        any_new |= begin_inquiry(inquiries, *next++);
    return any_new;
}

static void release_opening(struct bootstrap *bootstrap)
{
    if (!bootstrap->holds_opening)
        return;
    bootstrap->holds_opening = false;
    monitor_release(bootstrap->control->monitor);
}

static void on_tick(void *owner)
{
    struct bootstrap *bootstrap = owner;
    bool is_waiting = false;
    LIST_EACH (link, &bootstrap->inquiries) {
        struct inquiry *inquiry = CONTAINER_OF(link, struct inquiry, link);
        pursue(bootstrap, inquiry);
        is_waiting |= inquiry->fetch != NULL;
    }

    struct fleet_view *view = fleet_view(bootstrap->control->fleet);
    if (view)
        is_waiting |= reconcile(&bootstrap->inquiries, view);
    fleet_view_release(view);

    /* The monitor's own first runs come first, as they say who is up and with what ranks. */
    if (!is_waiting && monitor_has_only_one_hold(bootstrap->control->monitor))
        release_opening(bootstrap);
    alarm_set(bootstrap->tick, tick_s);
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    const struct options *options = control->options;
    if (!options->split || options->split_sglang || strcmp(options->connector, "mooncake") != 0)
        return true;
    struct bootstrap *bootstrap = *state = calloc(1, sizeof *bootstrap);
    if (!bootstrap)
        return problem_set(problem, "out of memory");

    bootstrap->control = control;
    list_init(&bootstrap->inquiries);
    http_pool_init(&bootstrap->pool, control->loop, 0);
    bootstrap->tick = alarm_create(control->loop, on_tick, bootstrap);
    if (!bootstrap->tick)
        return problem_set(problem, "out of memory");
    alarm_set(bootstrap->tick, 0);

    /* The port waits for the first queries as for the first probes, and no longer. */
    bootstrap->holds_opening = true;
    monitor_hold_briefly(control->monitor);
    return true;
}

static void stop(void *state)
{
    struct bootstrap *bootstrap = state;
    release_opening(bootstrap);
    LIST_EACH (link, &bootstrap->inquiries)
        end_inquiry(CONTAINER_OF(link, struct inquiry, link));
    http_pool_empty(&bootstrap->pool);
    alarm_destroy(bootstrap->tick);
    free(bootstrap);
}

/* Not the policy, which can also end a split: a restart drops every id until it is learnt again. */
static const enum option restarts_on[] = {OPTION_split_vllm, OPTION_split_sglang, OPTION_COUNT};

const struct control_part bootstrap_part = {start, stop, NULL, restarts_on};
