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

static void read_engine(struct readings *readings, const struct engine *engine)
{
    const struct target *target = &engine->target;
    struct labels name = LABELS(engine->url.text);
    uint32_t in_flight = target->load.in_flight;
    uint32_t prefilling = target->load.prefilling;
    prefilling = MIN(prefilling, in_flight);

    readings_add(readings, METRIC_RUNNING, name, in_flight);
    readings_add(readings, METRIC_WORKER_RUNNING, name, in_flight);
    readings_add(readings, METRIC_PREFILLING, name, prefilling);
    readings_add(readings, METRIC_DECODING, name, in_flight - prefilling);
    readings_add(readings, METRIC_HEALTHY_PODS, name, engine->healthy);
    readings_add(readings, METRIC_WORKER_HEALTH, name, engine->healthy);
    readings_add(readings, METRIC_ENGINE_CACHE_TOKENS, name, target->cache_tokens);
    readings_add(readings, METRIC_ENGINE_FOREIGN, name,
                 target->foreign.running + target->foreign.waiting);
    readings_add(readings, METRIC_ENGINE_SAMPLE_AGE, name,
                 clock_now_s() - target->foreign.sampled_s);

    if (target->feed.heard_s > 0) {
        readings_add(readings, METRIC_FEED_BLOCKS, name, (double)target->feed.blocks);
        readings_add(readings, METRIC_FEED_AGE, name, clock_now_s() - target->feed.heard_s);
    }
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
