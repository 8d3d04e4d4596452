/* Taking an engine out of service by hand, and putting it back. Its open requests finish, but
 * a deadline moves its streams to other engines. */
#include "admin/admin.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "proxy/respond.h"

static const double deadline_max_s = 86400;

/* Leaves `deadline_s` alone if the body gives none. */
static bool read_order(struct http_exchange *exchange, struct url *url, double *deadline_s,
                       struct problem *problem)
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

    struct json deadline = json_get(root, "deadline_secs");
    if (valid && json_is_set(deadline) &&
        !(slice_to_double(json_text(deadline), deadline_s) && *deadline_s >= 0 &&
          *deadline_s <= deadline_max_s))
        return problem_set(problem, "deadline_secs must be a number from 0 to %.0f",
                           deadline_max_s);
    return valid;
}

static void set_drained(struct proxy *proxy, struct http_exchange *exchange, bool drained)
{
    struct url url;
    struct problem problem;
    double deadline_s = -1;
    if (!read_order(exchange, &url, &deadline_s, &problem)) {
        respond_error(proxy, exchange, 400, problem.message);
        return;
    }

    struct buffer body = {0};
    struct fleet_view *view = fleet_view(proxy->router->fleet);
    struct engine *engine = view ? fleet_view_find_engine(view, url.text) : NULL;
    if (engine) {
        bool has_deadline = drained && deadline_s >= 0;
        engine->drained = drained;
        engine->vacate_s = has_deadline ? clock_now_s() + deadline_s : 0;
        fleet_announce_change(engine->fleet);
        log_info("engine %s is %s", url.text,
                 drained ? "drained until it is resumed or this router restarts" : "resumed");
        buffer_printf(&body, "{\"url\":\"%s\",\"drained\":%s", url.text,
                      drained ? "true" : "false");
        if (has_deadline)
            json_add_number(&body, "deadline_secs", deadline_s);
        buffer_append_byte(&body, '}');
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
