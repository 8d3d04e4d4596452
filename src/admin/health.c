#include "admin/admin.h"

#include "base/json.h"
#include "proxy/clients.h"
#include "proxy/respond.h"

static const char *role_prefix(const struct engine *engine)
{
    if (engine->roles >> ROLE_PREFILL & 1)
        return "Prefill: ";
    return engine->roles >> ROLE_DECODE & 1 ? "Decode: " : "";
}

/* Returns the status. One sick engine is no reason for a balancer to drop the router. */
static int describe_workers(const struct fleet_view *view, bool shows_urls, struct buffer *body)
{
    size_t unhealthy = 0;
    for (size_t i = 0; i < view->engine_count; i++) {
        const struct engine *engine = view->engines[i];
        unhealthy += !engine->healthy;
        if (!engine->healthy && shows_urls)
            buffer_printf(body, "%s\"%s%s\"", unhealthy == 1 ? "Unhealthy servers: [" : ", ",
                          role_prefix(engine), engine->url.text);
    }
    if (unhealthy == 0)
        buffer_append_text(body, "All servers healthy");
    else if (shows_urls)
        buffer_append_byte(body, ']');
    else
        buffer_printf(body, "Unhealthy servers: %zu of %zu", unhealthy, view->engine_count);
    return unhealthy > 0 && unhealthy == view->engine_count ? 503 : 200;
}

struct census {
    size_t healthy[ROLE_COUNT];
    size_t total[ROLE_COUNT];
};

static struct census take_census(struct fleet *fleet)
{
    struct census census = {0};
    struct fleet_view *view = fleet_view(fleet);
    for (size_t i = 0; view && i < view->everyone.count; i++) {
        const struct engine *engine = view->everyone.targets[i]->engine;
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            bool has_role = engine->roles >> role & 1;
            census.total[role] += has_role;
            census.healthy[role] += has_role && engine->healthy;
        }
    }
    fleet_view_release(view);
    return census;
}

/* NULL means ready. */
static const char *find_obstacle(const struct router *router, const struct census *census)
{
    if (router->draining)
        return "the router is shutting down";
    if (router->providers)
        return NULL; /* Their models need no engine. */
    if (!router->connector)
        return census->healthy[ROLE_WHOLE] > 0 ? NULL : "no engine is healthy";
    if (census->healthy[ROLE_PREFILL] == 0 && !router->options->decode_fallback)
        return "no prefill engine is healthy";
    return census->healthy[ROLE_DECODE] > 0 ? NULL : "no decode engine is healthy";
}

void admin_health(struct proxy *proxy, struct http_exchange *exchange)
{
    struct buffer body = {0};
    if (proxy->router->draining) {
        admin_readiness(proxy, exchange);
        return;
    }

    bool is_for_client = client_is_known(proxy->router, http_exchange_request(exchange));

    /* production-stack's manifests use this as a liveness probe, so engines play no part. */
    if (proxy->router->options->health_ignores_engines) {
        buffer_append_text(&body, "{\"status\":\"healthy\"");
        if (is_for_client && options_path(proxy->router->options)) {
            buffer_append_text(&body, ",\"dynamic_config\":");
            options_write_dynamic_config(proxy->router->options, &body);
        }
        buffer_append_byte(&body, '}');
        respond(proxy, exchange, 200, "application/json", &body);
        return;
    }

    /* Where engines register, this is the only route by which vllm-project/router gets ready. */
    if (proxy->router->options->registration_address) {
        struct census census = take_census(proxy->router->fleet);
        const char *obstacle = find_obstacle(proxy->router, &census);
        buffer_append_text(&body, obstacle ? obstacle : "OK");
        respond(proxy, exchange, obstacle ? 503 : 200, "text/plain; charset=utf-8", &body);
        return;
    }

    struct fleet_view *view = fleet_view(proxy->router->fleet);
    int status = view ? describe_workers(view, is_for_client, &body) : 503;
    fleet_view_release(view);
    respond(proxy, exchange, status, "text/plain; charset=utf-8", &body);
}

void admin_liveness(struct proxy *proxy, struct http_exchange *exchange)
{
    struct buffer body = {0};
    buffer_append_text(&body, "OK");
    respond(proxy, exchange, 200, "text/plain; charset=utf-8", &body);
}

void admin_readiness(struct proxy *proxy, struct http_exchange *exchange)
{
    struct census census = take_census(proxy->router->fleet);
    const char *obstacle = find_obstacle(proxy->router, &census);

    struct buffer body = {0};
    if (obstacle)
        buffer_printf(&body, "{\"status\":\"not_ready\",\"reason\":\"%s\"", obstacle);
    else
        buffer_append_text(&body, "{\"status\":\"ready\"");

    if (proxy->router->connector)
        buffer_printf(&body,
                      ",\"prefill\":{\"healthy\":%zu,\"total\":%zu},"
                      "\"decode\":{\"healthy\":%zu,\"total\":%zu}}",
                      census.healthy[ROLE_PREFILL], census.total[ROLE_PREFILL],
                      census.healthy[ROLE_DECODE], census.total[ROLE_DECODE]);
    else
        buffer_printf(&body, ",\"healthy_workers\":%zu,\"total_workers\":%zu}",
                      census.healthy[ROLE_WHOLE], census.total[ROLE_WHOLE]);
    respond(proxy, exchange, obstacle ? 503 : 200, "application/json", &body);
}
