/* Taking an engine out of service by hand, and putting it back. Its open requests finish. */
#include "admin/admin.h"

#include "base/json.h"
#include "base/log.h"
#include "proxy/respond.h"

static bool read_url(struct http_exchange *exchange, struct url *url, struct problem *problem)
{
    struct json root;
    struct buffer storage = {0};
    json_parse(slice_first(buffer_slice(&http_exchange_request(exchange)->body), 4 * KIB), &root,
               NULL);
    struct slice text = json_string(json_get(root, "url"), &storage);

    bool valid = text.data
                     ? url_parse(text, url, problem)
                     : problem_set(problem, "the body must be {\"url\": \"the engine's URL\"}");
    buffer_free(&storage);
    return valid;
}

static void set_drained(struct proxy *proxy, struct http_exchange *exchange, bool drained)
{
    struct url url;
    struct problem problem;
    if (!read_url(exchange, &url, &problem)) {
        respond_error(proxy, exchange, 400, problem.message);
        return;
    }

    struct buffer body = {0};
    struct fleet_view *view = fleet_view(proxy->router->fleet);
    struct engine *engine = view ? fleet_view_find_engine(view, url.text) : NULL;
    if (engine) {
        engine->drained = drained;
        fleet_announce_change(engine->fleet);
        log_info("engine %s is %s", url.text, drained ? "drained" : "resumed");
        buffer_printf(&body, "{\"url\":\"%s\",\"drained\":%s}", url.text,
                      drained ? "true" : "false");
    }
    fleet_view_release(view);

    if (body.length > 0 || body.failed)
        respond(proxy, exchange, 200, "application/json", &body);
    else
        respond_error(proxy, exchange, 404, "no engine has that URL");
}

void admin_drain(struct proxy *proxy, struct http_exchange *exchange)
{
    set_drained(proxy, exchange, true);
}

void admin_resume(struct proxy *proxy, struct http_exchange *exchange)
{
    set_drained(proxy, exchange, false);
}
