/* production-stack's account of the router and its engines. */
#include "admin/admin.h"

#include "proxy/respond.h"

#include <inttypes.h>

static void write_engine(const struct engine *engine, struct buffer *body)
{
    struct engine_naming naming = fleet_read_naming(engine);
    buffer_printf(body, "{\"engine_id\":\"%s\",\"serving_models\":", naming.id);
    fleet_write_model_names(engine, MODELS_MAX, body);
    buffer_printf(body, ",\"created\":%" PRId64 "}", naming.created_unix_s);
}

void admin_engines(struct proxy *proxy, struct http_exchange *exchange)
{
    struct fleet_view *view = fleet_view(proxy->router->fleet);
    struct buffer body = {.failed = !view};
    buffer_append_byte(&body, '[');
    for (size_t i = 0; view && i < view->engine_count; i++) {
        if (i > 0)
            buffer_append_byte(&body, ',');
        write_engine(view->engines[i], &body);
    }
    fleet_view_release(view);

    buffer_append_byte(&body, ']');
    respond(proxy, exchange, 200, "application/json", &body);
}

void admin_version(struct proxy *proxy, struct http_exchange *exchange)
{
    struct buffer body = {0};
    buffer_append_text(&body, "{\"version\":\"" KVROUTE_VERSION "\"}");
    respond(proxy, exchange, 200, "application/json", &body);
}
