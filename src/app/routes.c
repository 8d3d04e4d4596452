#include "app/routes.h"

#include "admin/admin.h"
#include "metrics/metrics.h"
#include "proxy/respond.h"

static const struct route {
    const char *path;
    void (*get)(struct proxy *proxy, struct http_exchange *exchange);
} routes[] = {
    {"/health", admin_health},   {"/liveness", admin_liveness}, {"/readiness", admin_readiness},
    {"/metrics", admin_metrics}, {"/v1/models", admin_models},
};

static bool is_passed_through(const struct options *options, struct slice path)
{
    for (size_t i = 0; i < options->pass_through.count; i++) {
        struct slice pattern = slice_of(options->pass_through.items[i]);
        bool any_ending = slice_ends_with(pattern, "*");
        pattern.length -= any_ending || (pattern.length > 1 && slice_ends_with(pattern, "/"));
        if (slice_equal(any_ending ? slice_first(path, pattern.length) : path, pattern))
            return true;
    }
    return false;
}

static void serve_own(const struct route *route, struct proxy *proxy,
                      struct http_exchange *exchange)
{
    struct slice method = http_exchange_request(exchange)->method;
    if (slice_is(method, "GET") || slice_is(method, "HEAD"))
        route->get(proxy, exchange);
    else
        respond_error(proxy, exchange, 405, "this path answers only GET and HEAD");
}

int routes_screen(void *proxy, struct http_exchange *exchange, const char **cause)
{
    (void)proxy;
    (void)exchange;
    (void)cause;
    return 0;
}

void routes_handle(void *context, struct http_exchange *exchange)
{
    struct proxy *proxy = context;
    char storage[PATH_BYTES_MAX];
    struct slice path = path_normalise(http_exchange_request(exchange)->target, storage);
    if (!path.data) {
        routes_refuse(proxy, exchange, 400,
                      "the request target must be a path of at most 2048 bytes, without a #");
        return;
    }

    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (slice_is(path, routes[i].path)) {
            serve_own(&routes[i], proxy, exchange);
            return;
        }
    }

    struct slice model = path;
    if (slice_is(http_exchange_request(exchange)->method, "GET") &&
        slice_skip(&model, "/v1/models/") && admin_model(proxy, exchange, model))
        return;

    const struct endpoint *endpoint = endpoint_find(path);
    if (endpoint || is_passed_through(proxy->router->options, path)) {
        proxy_serve(proxy, exchange, endpoint ? endpoint : &endpoint_other);
        return;
    }

    struct problem problem;
    problem_set(&problem,
                "%.*s is not an inference path; --pass-through would let it reach engines",
                SLICE_PRINT(slice_first(path, 200)));
    routes_refuse(proxy, exchange, 404, problem.message);
}

void routes_handle_metrics(void *proxy, struct http_exchange *exchange)
{
    char storage[PATH_BYTES_MAX];
    if (slice_is(path_normalise(http_exchange_request(exchange)->target, storage), "/metrics"))
        routes_handle(proxy, exchange);
    else
        respond_error(proxy, exchange, 404, "this port serves only /metrics");
}

void routes_refuse(void *proxy, struct http_exchange *exchange, int status, const char *cause)
{
    const char *type = status == 503 ? "router_exhausted" : "invalid_request";
    metrics_count(METRIC_REQUEST_ERRORS, LABELS(endpoint_other.route, type));
    respond_error(proxy, exchange, status, cause);
}
