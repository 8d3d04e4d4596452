/* The metrics that are read from their owners when the page is asked for. */
#include "admin/admin.h"

#include "admin/report.h"
#include "admin/tenants.h"
#include "base/clock.h"
#include "discovery/discovery.h"
#include "metrics/host.h"
#include "placement/activity.h"
#include "placement/demand.h"
#include "proxy/clients.h"

#include <math.h>

/* Readings with the same labels are summed, which totals an engine's ranks under `server`. */
static void read_target(struct readings *readings, const struct target *target)
{
    struct labels server = LABELS(target->engine->url.text);
    readings_add(readings, METRIC_WORKER_RUNNING, LABELS(target->name), target->load.in_flight);
    readings_add(readings, METRIC_WORKER_HEALTH, LABELS(target->name), target->engine->healthy);
    readings_add(readings, METRIC_BREAKER_STATE, LABELS(target->name),
                 target->engine->breaker.state);
    readings_add(readings, METRIC_ENGINE_CACHE_TOKENS, server, target->capacity.tokens);
    readings_add(readings, METRIC_ENGINE_FOREIGN, server,
                 target->foreign.running + target->foreign.waiting);
    if (target->feed.heard_s > 0)
        readings_add(readings, METRIC_FEED_BLOCKS, server, (double)target->feed.blocks);
}

static void read_activity(struct readings *readings, struct labels server, struct activity activity)
{
    readings_add(readings, METRIC_RUNNING, server, activity.prefilling + activity.decoding);
    readings_add(readings, METRIC_PREFILLING, server, activity.prefilling);
    readings_add(readings, METRIC_DECODING, server, activity.decoding);
    readings_add(readings, METRIC_REQUEST_RATE, server, activity.requests_per_s);
    readings_add(readings, METRIC_MEAN_LATENCY, server, activity.latency_s);
    readings_add(readings, METRIC_MEAN_DECODING, server, activity.decoding_s);
    readings_add(readings, METRIC_MEAN_TOKEN_GAP, server, activity.token_gap_s);
}

static void read_figures(struct readings *readings, const struct engine *engine, double now_s)
{
    static const enum metric metrics[FIGURE_COUNT] = {
        [FIGURE_WAITING] = METRIC_ENGINE_WAITING,
        [FIGURE_SWAPPED] = METRIC_ENGINE_SWAPPED,
        [FIGURE_CACHE_USAGE] = METRIC_ENGINE_CACHE_USAGE,
        [FIGURE_CACHE_HITS] = METRIC_ENGINE_HITS,
        [FIGURE_CACHE_QUERIES] = METRIC_ENGINE_QUERIES,
        [FIGURE_HIT_RATE] = METRIC_ENGINE_HIT_RATE,
    };
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
        double value = engine_figure(engine, figure, now_s);
        if (!isnan(value))
            readings_add(readings, metrics[figure], LABELS(engine->url.text), value);
    }
}

static void read_engine(struct readings *readings, struct lease_table *lease_table,
                        const struct engine *engine)
{
    double sampled_s = 0;
    double heard_s = 0;
    for (size_t i = 0; i < engine->target_count; i++) {
        const struct target *target = engine->targets[i];
        if (!target->retired)
            read_target(readings, target);
        sampled_s = MAX(sampled_s, target->foreign.sampled_s);
        heard_s = MAX(heard_s, target->feed.heard_s);
    }

    struct labels server = LABELS(engine->url.text);
    double now_s = clock_now_s();
    read_activity(readings, server, activity_of(lease_table, engine, now_s));
    read_figures(readings, engine, now_s);
    readings_add(readings, METRIC_HEALTHY_PODS, server,
                 engine->healthy && !fleet_has_suspended_all(engine));
    readings_add(readings, METRIC_ENGINE_ASLEEP, server, engine->asleep);
    readings_add(readings, METRIC_ENGINE_SAMPLE_AGE, server, now_s - sampled_s);
    if (heard_s > 0)
        readings_add(readings, METRIC_FEED_AGE, server, now_s - heard_s);
}

static void read_balance(struct readings *readings, const struct pool *everyone)
{
    uint32_t most = 0;
    uint32_t fewest = UINT32_MAX;
    for (size_t i = 0; i < everyone->count; i++) {
        if (!everyone->targets[i]->engine->healthy)
            continue;
        uint32_t in_flight = everyone->targets[i]->load.in_flight;
        most = MAX(most, in_flight);
        fewest = MIN(fewest, in_flight);
    }
    readings_add(readings, METRIC_MOST_RUNNING, NO_LABELS, most);
    readings_add(readings, METRIC_FEWEST_RUNNING, NO_LABELS, MIN(fewest, most));
}

/* vLLM labels its own queue with its first base model, whichever name or adapter was asked for. */
static const char *engines_model_name(const struct fleet_view *view, const struct pool *pool)
{
    const struct pool *base =
        pool->count > 0 ? fleet_find_base_pool(view, pool->targets[0]->engine) : NULL;
    return (base ? base : pool)->model->name;
}

/* Returns how many of the model's held requests are no sign of a lack of engines. */
static uint32_t read_held(struct readings *readings, const struct fleet_view *view,
                          const struct pool *pool)
{
    const struct model *model = pool->model;
    bool shows_zeros = pool != &view->unlisted && !model->is_adapter;
    uint32_t waiting = 0;
    uint32_t unhurried = 0;
    for (enum hold_reason reason = HOLD_PLANNED; reason < HOLD_REASON_COUNT; reason++) {
        uint32_t held = traffic_held(&model->traffic, reason);
        if (held > 0 || shows_zeros)
            readings_add(readings, METRIC_MODEL_HELD, LABELS(model->name, hold_reason_name(reason)),
                         held);
        waiting += reason != HOLD_BACKGROUND ? held : 0;
        unhurried += reason == HOLD_BACKGROUND || reason == HOLD_PLANNED ? held : 0;
    }

    /* A series that stood at zero would lower every average over the engines' series. */
    if (waiting > 0)
        readings_add(readings, METRIC_WAITING, LABELS(engines_model_name(view, pool)), waiting);
    return unhurried;
}

/* Adapters and further names of a model have no engines of their own, so they add to its need. */
static void read_need(struct readings *readings, struct router *router,
                      const struct fleet_view *view, const struct pool *pool)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if ((role == ROLE_WHOLE) == (router->connector != NULL))
            continue;
        double engines = demand_engines(router->placement, pool, role, clock_now_s());
        if (engines > 0 || (pool != &view->unlisted && !pool->model->is_adapter))
            readings_add(readings, METRIC_ENGINES_NEEDED,
                         LABELS(engines_model_name(view, pool), role_name(role)), engines);
    }
}

static void write_page(struct router *router, const struct fleet_view *view,
                       const struct tenant_list *tenants, struct buffer *out)
{
    struct readings readings = {0};
    pthread_rwlock_rdlock(&router->settings_lock);
    for (size_t i = 0; i < view->engine_count; i++)
        read_engine(&readings, &router->placement->lease_table, view->engines[i]);

    /* rate() sees no rise in a series that starts at 1, so an autoscaler would miss it. */
    for (size_t i = 0; i < view->pool_count; i++)
        readings_add(&readings, METRIC_INCOMING_REQUESTS, LABELS(view->pools[i].model->name), 0);

    host_read(&readings);
    read_balance(&readings, &view->everyone);
    readings_add(&readings, METRIC_ACTIVE_WORKERS, NO_LABELS, (double)view->everyone.count);
    size_t unhurried = 0;
    for (size_t i = 0; i <= view->pool_count; i++) {
        unhurried += read_held(&readings, view, fleet_view_pool(view, i));
        read_need(&readings, router, view, fleet_view_pool(view, i));
    }
    readings_add(&readings, METRIC_REQUESTS_HELD, NO_LABELS, (double)unhurried);
    readings_add(&readings, METRIC_REQUESTS_QUEUED, NO_LABELS,
                 (double)(router->scheduler.queued + MAX(router->scheduler.held, unhurried)));
    readings_add(&readings, METRIC_BUFFERED_BYTES, NO_LABELS, (double)router->body_budget.used);
    readings_add(&readings, METRIC_CONTINUATION_BYTES, NO_LABELS,
                 (double)router->continuation_budget.used);
    readings_add(&readings, METRIC_INDEX_BYTES, NO_LABELS,
                 (double)history_bytes(router->placement->history));
    readings_add(&readings, METRIC_FEED_BYTES, NO_LABELS,
                 (double)holdings_bytes(router->placement->holdings));
    pthread_rwlock_unlock(&router->settings_lock);

    for (enum use use = 0; use < USE_COUNT; use++)
        readings_add(&readings, METRIC_PROMPT_TOKENS, LABELS(use_name(use)), 0);
    discovery_read_metrics(&readings);
    tenants_read_metrics(tenants, &readings);
    metrics_expose(&readings, out);
}

static void serve_page(struct proxy *proxy, struct http_exchange *exchange,
                       struct tenant_list tenants)
{
    report_serve(proxy, exchange, "text/plain; version=0.0.4; charset=utf-8", (struct buffer){0},
                 tenants, write_page);
}

void admin_metrics(struct proxy *proxy, struct http_exchange *exchange)
{
    struct tenant *tenant;
    if (!client_find_tenant(proxy, exchange, &tenant))
        return;
    serve_page(proxy, exchange, tenant_list_of(tenant));
    tenant_release(tenant);
}

void admin_all_metrics(struct proxy *proxy, struct http_exchange *exchange)
{
    serve_page(proxy, exchange, tenants_list(proxy->router->tenants));
}
