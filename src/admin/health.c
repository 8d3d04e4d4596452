#include "admin/admin.h"

#include "base/json.h"
#include "proxy/respond.h"

/* Returns the status. One sick engine is no reason for a balancer to drop the router. */
static int describe_workers(const struct fleet_view *view, struct buffer *body)
{
    size_t unhealthy = 0;
    for (size_t i = 0; i < view->engine_count; i++) {
        if (view->engines[i]->healthy)
            continue;
        buffer_append_text(body, unhealthy++ == 0 ? "Unhealthy servers: [" : ", ");
        json_write_string(body, slice_of(view->engines[i]->url.text));
    }
    buffer_append_text(body, unhealthy == 0 ? "All servers healthy" : "]");
    return unhealthy > 0 && unhealthy == view->engine_count ? 503 : 200;
}

void admin_health(struct proxy *proxy, struct http_exchange *exchange)
{
    struct buffer body = {0};

    /* production-stack's manifests use this as a liveness probe, so engines play no part. */
    if (proxy->router->options->dialect == DIALECT_PRODUCTION_STACK) {
        buffer_append_text(&body, "{\"status\":\"healthy\"}");
        respond(proxy, exchange, 200, "application/json", &body);
        return;
    }

    struct fleet_view *view = fleet_view(proxy->router->fleet);
    int status = view ? describe_workers(view, &body) : 503;
    fleet_view_release(view);
    respond(proxy, exchange, status, "text/plain; charset=utf-8", &body);
}
