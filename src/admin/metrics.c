/* A large fleet's page takes milliseconds to write, so a helper thread writes it. */
#include "admin/admin.h"

#include "base/clock.h"
#include "metrics/metrics.h"
#include "proxy/respond.h"

#include <stdlib.h>

struct page {
    uv_work_t work;
    struct proxy *proxy;
    struct http_exchange *exchange; /* NULL if the client has left. */
    struct buffer text;
};

/* Readings with the same labels are summed, which totals an engine's ranks under `server`. */
static void read_target(struct readings *readings, const struct target *target)
{
    struct labels server = LABELS(target->engine->url.text);
    uint32_t in_flight = target->load.in_flight;
    uint32_t prefilling = target->load.prefilling;
    prefilling = MIN(prefilling, in_flight);

    readings_add(readings, METRIC_RUNNING, server, in_flight);
    readings_add(readings, METRIC_PREFILLING, server, prefilling);
    readings_add(readings, METRIC_DECODING, server, in_flight - prefilling);
    if (target->retired)
        return;

    readings_add(readings, METRIC_WORKER_RUNNING, LABELS(target->name), in_flight);
    readings_add(readings, METRIC_WORKER_HEALTH, LABELS(target->name), target->engine->healthy);
    readings_add(readings, METRIC_BREAKER_STATE, LABELS(target->name),
                 target->engine->breaker.state);
    readings_add(readings, METRIC_ENGINE_CACHE_TOKENS, server, target->cache_tokens);
    readings_add(readings, METRIC_ENGINE_FOREIGN, server,
                 target->foreign.running + target->foreign.waiting);
    if (target->feed.heard_s > 0)
        readings_add(readings, METRIC_FEED_BLOCKS, server, (double)target->feed.blocks);
}

static void read_engine(struct readings *readings, const struct engine *engine)
{
    double sampled_s = 0;
    double heard_s = 0;
    for (size_t i = 0; i < engine->target_count; i++) {
        const struct target *target = engine->targets[i];
        read_target(readings, target);
        sampled_s = MAX(sampled_s, target->foreign.sampled_s);
        heard_s = MAX(heard_s, target->feed.heard_s);
    }

    struct labels server = LABELS(engine->url.text);
    readings_add(readings, METRIC_HEALTHY_PODS, server, engine->healthy);
    readings_add(readings, METRIC_ENGINE_SAMPLE_AGE, server, clock_now_s() - sampled_s);
    if (heard_s > 0)
        readings_add(readings, METRIC_FEED_AGE, server, clock_now_s() - heard_s);
}

static void write_page(uv_work_t *work)
{
    struct page *page = CONTAINER_OF(work, struct page, work);
    struct router *router = page->proxy->router;
    struct fleet_view *view = fleet_view(router->fleet);
    if (!view) {
        page->text.failed = true;
        return;
    }

    struct readings readings = {0};
    for (size_t i = 0; i < view->engine_count; i++)
        read_engine(&readings, view->engines[i]);
    readings_add(&readings, METRIC_ACTIVE_WORKERS, NO_LABELS, (double)view->everyone.count);
    readings_add(&readings, METRIC_REQUESTS_QUEUED, NO_LABELS, (double)router->queue.count);
    readings_add(&readings, METRIC_BUFFERED_BYTES, NO_LABELS, (double)router->body_budget.used);
    readings_add(&readings, METRIC_INDEX_BYTES, NO_LABELS,
                 (double)history_bytes(router->placement->history));

    readings_add(&readings, METRIC_FEED_BYTES, NO_LABELS,
                 (double)holdings_bytes(router->placement->holdings));

    metrics_expose(&readings, &page->text);
    fleet_view_release(view);
}

static void send_page(uv_work_t *work, int status)
{
    (void)status;
    struct page *page = CONTAINER_OF(work, struct page, work);
    if (page->exchange)
        respond(page->proxy, page->exchange, 200, "text/plain; version=0.0.4; charset=utf-8",
                &page->text);
    buffer_free(&page->text);
    free(page);
}

static void on_closed(void *page)
{
    ((struct page *)page)->exchange = NULL;
}

void admin_metrics(struct proxy *proxy, struct http_exchange *exchange)
{
    static const struct http_exchange_events events = {.closed = on_closed};

    struct page *page = malloc(sizeof *page);
    if (!page) {
        respond_error(proxy, exchange, 503, "the router is out of memory");
        return;
    }
    *page = (struct page){.proxy = proxy, .exchange = exchange};
    http_exchange_watch(exchange, &events, page);
    uv_queue_work(&proxy->loop->uv, &page->work, write_page, send_page);
}
