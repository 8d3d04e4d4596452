/* Putting the engine that ?id= names to sleep, waking it, and asking which it is. */
#include "admin/admin.h"

#include "admin/engine_query.h"
#include "base/json.h"

static const char is_sleeping_path[] = "/is_sleeping";

/* The route's path, and its query less the id. */
static void write_path(const struct http_request *request, struct buffer *out)
{
    struct slice query = request->target;
    char separator = '?';
    buffer_append(out, request->path);
    for (slice_cut(&query, '?'); query.length > 0;) {
        struct slice parameter = slice_cut(&query, '&');
        if (parameter.length == 0 || slice_starts_with(parameter, "id="))
            continue;
        buffer_append_byte(out, separator);
        buffer_append(out, parameter);
        separator = '&';
    }
    buffer_append_byte(out, '\0');
}

static struct engine_query *ask_engine(struct proxy *proxy, struct http_exchange *exchange,
                                       const char *method, const struct engine_query_plan *plan)
{
    const struct http_request *request = http_exchange_request(exchange);
    char storage[PATH_BYTES_MAX];
    struct slice id = query_find(request->target, "id", storage);
    struct engine *engine = fleet_find_by_id(proxy->router->fleet, id);
    if (!engine) {
        respond_error(proxy, exchange, 400,
                      id.length > 0 ? "no engine has that id; see /engines"
                                    : "name an engine with ?id=, as /engines lists it");
        return NULL;
    }

    struct engine_query *query = engine_query_start(proxy, exchange, plan);
    if (!query) {
        engine_release(engine);
        return NULL;
    }
    query->engine = engine;
    write_path(request, &query->path);
    engine_query_ask(query, engine, method, query->path.data);
    return query;
}

static void release_engine(struct engine_query *query)
{
    engine_release(query->engine);
}

static void report_change(struct engine_query *query)
{
    struct buffer body = {0};
    if (query->failures > 0) {
        engine_query_relay(query);
        return;
    }
    buffer_append_text(&body, "{\"status\":\"success\"}");
    engine_query_respond(query, 200, "application/json", &body);
}

static bool on_slept(struct engine_query *query, struct engine *engine, const char *path,
                     const struct http_fetched *answer)
{
    (void)query;
    (void)path;
    if (answer_is_success(answer))
        engine_set_asleep(engine, true);
    return true;
}

static void end_falling_asleep(struct engine_query *query)
{
    query->engine->sleep_calls--;
    fleet_announce_change(query->engine->fleet);
    release_engine(query);
}

void admin_sleep(struct proxy *proxy, struct http_exchange *exchange)
{
    struct engine_query_plan plan = {
        .is_for_admins = true,
        .timeout_s = proxy->router->options->request_timeout_s,
        .heard = on_slept,
        .finished = report_change,
        .release = end_falling_asleep,
    };
    struct engine_query *query = ask_engine(proxy, exchange, "POST", &plan);
    if (query)
        query->engine->sleep_calls++;
}

static bool on_told_of_sleep(struct engine_query *query, struct engine *engine, const char *path,
                             const struct http_fetched *answer)
{
    (void)query;
    (void)path;
    struct json root;
    json_parse(answer->status == 200 ? answer->body : SLICE("{}"), &root, NULL);
    struct json is_sleeping = json_get(root, "is_sleeping");
    if (json_type(is_sleeping) == JSON_BOOLEAN)
        engine_set_asleep(engine, json_is_true(is_sleeping));
    return true;
}

static bool on_woken(struct engine_query *query, struct engine *engine, const char *path,
                     const struct http_fetched *answer)
{
    if (path == is_sleeping_path) {
        on_told_of_sleep(query, engine, path, answer);
        return false;
    }
    if (!answer_is_success(answer))
        return true;

    /* Tags wake only a part of an engine, which may be the last part or not. */
    char storage[PATH_BYTES_MAX];
    if (query_find(slice_of(path), "tags", storage).data)
        engine_query_ask(query, engine, "GET", is_sleeping_path);
    else
        engine_set_asleep(engine, false);
    return true;
}

void admin_wake_up(struct proxy *proxy, struct http_exchange *exchange)
{
    struct engine_query_plan plan = {
        .is_for_admins = true,
        .timeout_s = proxy->router->options->request_timeout_s,
        .heard = on_woken,
        .finished = report_change,
        .release = release_engine,
    };
    ask_engine(proxy, exchange, "POST", &plan);
}

void admin_is_sleeping(struct proxy *proxy, struct http_exchange *exchange)
{
    struct engine_query_plan plan = {
        .timeout_s = proxy->router->options->health_timeout_s,
        .heard = on_told_of_sleep,
        .finished = engine_query_relay,
        .release = release_engine,
    };
    ask_engine(proxy, exchange, "GET", &plan);
}
