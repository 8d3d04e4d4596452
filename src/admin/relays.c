/* vllm-project/router's routes that pass a question, or an order, on to engines. */
#include "admin/admin.h"

#include "admin/engine_query.h"

static const char flush_path[] = "/flush_cache";
static const double flush_timeout_s = 60;

/* The first that could answer, in order of URL; or NULL. */
static struct engine *first_engine(const struct fleet_view *view, enum role role)
{
    for (size_t i = 0; view && i < view->engine_count; i++) {
        struct engine *engine = view->engines[i];
        if (engine->healthy && !engine->unreachable && !engine->asleep && engine->roles >> role & 1)
            return engine;
    }
    return NULL;
}

static void relay_from_first(struct proxy *proxy, struct http_exchange *exchange, const char *path,
                             bool is_for_admins)
{
    struct engine_query_plan plan = {
        .is_for_admins = is_for_admins,
        .timeout_s = proxy->router->options->health_timeout_s,
        .finished = engine_query_relay,
    };
    struct engine_query *query = engine_query_start(proxy, exchange, &plan);
    if (!query)
        return;

    struct fleet_view *view = fleet_view(proxy->router->fleet);
    struct engine *engine =
        first_engine(view, proxy->router->connector ? ROLE_PREFILL : ROLE_WHOLE);
    if (engine)
        engine_query_ask(query, engine, "GET", path);
    fleet_view_release(view);
}

void admin_model_info(struct proxy *proxy, struct http_exchange *exchange)
{
    relay_from_first(proxy, exchange, "/get_model_info", false);
}

void admin_server_info(struct proxy *proxy, struct http_exchange *exchange)
{
    relay_from_first(proxy, exchange, "/get_server_info", true);
}

void admin_health_generate(struct proxy *proxy, struct http_exchange *exchange)
{
    static const char path[] = "/health_generate";
    if (!proxy->router->connector) {
        relay_from_first(proxy, exchange, path, false);
        return;
    }

    struct engine_query_plan plan = {
        .timeout_s = proxy->router->options->health_timeout_s,
        .finished = engine_query_relay,
    };
    struct engine_query *query = engine_query_start(proxy, exchange, &plan);
    struct fleet_view *view = fleet_view(proxy->router->fleet);
    struct engine *prefill = first_engine(view, ROLE_PREFILL);
    struct engine *decode = first_engine(view, ROLE_DECODE);
    if (query && prefill && decode) {
        engine_query_ask(query, prefill, "GET", path);
        engine_query_ask(query, decode, "GET", path);
    }
    fleet_view_release(view);
}

static bool on_flushed(struct engine_query *query, struct engine *engine, const char *path,
                       const struct http_fetched *answer)
{
    /* The route is SGLang's, and vLLM has another name for it. */
    if (answer->status == 404 && path == flush_path) {
        engine_query_ask(query, engine, "POST", "/reset_prefix_cache");
        return false;
    }
    if (answer_is_success(answer))
        engine_restarted(engine);
    return true;
}

static void report_flush(struct engine_query *query)
{
    const struct http_fetched *answer = &query->kept.answer;
    struct buffer body = {0};
    if (query->failures == 0)
        buffer_append_text(&body, "Cache flushed on all servers");
    else
        buffer_printf(&body, "Cache flush failed on %zu of %zu servers", query->failures,
                      query->answers);

    if (query->failures > 0 && answer->status != 0)
        buffer_printf(&body, "; %s: status %d", query->kept.engine->url.text, answer->status);
    else if (query->failures > 0 && query->kept.engine)
        buffer_printf(&body, "; %s: %s", query->kept.engine->url.text, answer->cause);

    int failure_status = query->proxy->router->connector ? 206 : 500;
    engine_query_respond(query, query->failures > 0 ? failure_status : 200,
                         "text/plain; charset=utf-8", &body);
}

void admin_flush_cache(struct proxy *proxy, struct http_exchange *exchange)
{
    struct engine_query_plan plan = {
        .is_for_admins = true,
        .timeout_s = flush_timeout_s,
        .heard = on_flushed,
        .finished = report_flush,
    };
    struct fleet_view *view = fleet_view(proxy->router->fleet);
    if (!view) {
        respond_error(proxy, exchange, 503, "the router is out of memory");
        return;
    }

    struct engine_query *query = engine_query_start(proxy, exchange, &plan);
    for (size_t i = 0; query && i < view->engine_count; i++)
        engine_query_ask(query, view->engines[i], "POST", flush_path);
    fleet_view_release(view);
}
