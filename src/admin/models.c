#include "admin/admin.h"

#include "base/clock.h"
#include "base/json.h"
#include "proxy/clients.h"
#include "proxy/respond.h"

static bool has_healthy_engine(const struct pool *pool)
{
    for (size_t i = 0; i < pool->count; i++) {
        if (pool->targets[i]->engine->healthy)
            return true;
    }
    return false;
}

static void write_plain_card(const char *name, const char *owner, struct buffer *body)
{
    buffer_append_text(body, "{\"id\":");
    json_write_string(body, slice_of(name));
    buffer_printf(body, ",\"object\":\"model\",\"created\":%.0f,\"owned_by\":", clock_unix_s());
    json_write_string(body, slice_of(owner));
    buffer_append_text(body, ",\"root\":null,\"parent\":null}");
}

static void write_card(const struct pool *pool, struct buffer *body)
{
    for (size_t i = 0; i < pool->count; i++) {
        struct engine *engine = pool->targets[i]->engine;
        if (engine->healthy && fleet_write_card(engine, pool->model, body))
            return;
    }

    /* The model was declared, and no engine describes it under that name. */
    write_plain_card(pool->model->name, "vllm", body);
}

void admin_models(struct proxy *proxy, struct http_exchange *exchange)
{
    struct tenant *tenant;
    if (!client_find_tenant(proxy, exchange, &tenant))
        return;

    const struct providers *providers = proxy->router->providers;
    struct fleet_view *view = fleet_view(proxy->router->fleet);
    struct buffer body = {.failed = !view};
    buffer_append_text(&body, "{\"object\":\"list\",\"data\":[");

    const struct model_routes *routes = &proxy->router->options->model_routes;
    size_t listed = 0;
    for (size_t i = 0; i < routes->count; i++) {
        if (!tenant_may_use(tenant, slice_of(routes->items[i].name)))
            continue;
        if (listed++ > 0)
            buffer_append_byte(&body, ',');
        write_plain_card(routes->items[i].name, "kvroute", &body);
    }

    for (size_t i = 0; view && i < view->pool_count; i++) {
        struct slice name = slice_of(view->pools[i].model->name);
        if (!has_healthy_engine(&view->pools[i]) || providers_find(providers, name) ||
            model_routes_find(routes, name) || !tenant_may_use(tenant, name))
            continue;
        if (listed++ > 0)
            buffer_append_byte(&body, ',');
        write_card(&view->pools[i], &body);
    }
    fleet_view_release(view);

    size_t count;
    const struct provided_model *provided = providers_models(providers, &count);
    for (size_t i = 0; i < count; i++) {
        struct slice name = slice_of(provided[i].name);
        if (provided[i].withdrawn || model_routes_find(routes, name) ||
            !tenant_may_use(tenant, name))
            continue;
        if (listed++ > 0)
            buffer_append_byte(&body, ',');
        write_plain_card(provided[i].name, provided[i].provider->name, &body);
    }

    tenant_release(tenant);
    buffer_append_text(&body, "]}");
    respond(proxy, exchange, 200, "application/json", &body);
}

bool admin_model(struct proxy *proxy, struct http_exchange *exchange)
{
    char storage[PATH_BYTES_MAX];
    struct slice name = path_parameter(http_exchange_request(exchange)->target, 2, storage);

    struct tenant *tenant;
    if (!client_find_tenant(proxy, exchange, &tenant))
        return true;
    bool may_use = tenant_may_use(tenant, name);
    tenant_release(tenant);
    if (!may_use) {
        respond_error(proxy, exchange, 404, "this tenant has no model of that name");
        return true;
    }

    struct fleet_view *view = fleet_view(proxy->router->fleet);
    const struct pool *pool = view ? fleet_view_find(view, name) : NULL;
    const struct provided_model *provided = providers_find(proxy->router->providers, name);
    const struct model_route *route =
        model_routes_find(&proxy->router->options->model_routes, name);
    bool known = route || provided || (pool && has_healthy_engine(pool));
    if (known) {
        struct buffer body = {0};
        if (route)
            write_plain_card(route->name, "kvroute", &body);
        else if (provided)
            write_plain_card(provided->name, provided->provider->name, &body);
        else
            write_card(pool, &body);
        respond(proxy, exchange, 200, "application/json", &body);
    }
    fleet_view_release(view);
    return known;
}
