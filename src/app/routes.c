#include "app/routes.h"

#include "admin/admin.h"
#include "metrics/metrics.h"
#include "proxy/access/clients.h"
#include "proxy/access/cors.h"
#include "proxy/respond.h"

enum audience {
    FOR_ANYONE,
    FOR_CLIENTS,
    FOR_ADMINS,
};

/* The router's own routes. All other paths are for clients, and go to engines or nowhere. */
static const struct route {
    const char *method;
    const char *path;
    enum audience audience;
    void (*serve)(struct proxy *proxy, struct http_exchange *exchange);
} routes[] = {
    {"GET", "/health", FOR_ANYONE, admin_health},
    {"GET", "/liveness", FOR_ANYONE, admin_liveness},
    {"GET", "/readiness", FOR_ANYONE, admin_readiness},
    {"GET", "/metrics", FOR_CLIENTS, admin_metrics},
    {"GET", "/v1/models", FOR_CLIENTS, admin_models},
    {"POST", "/kvroute/drain", FOR_ADMINS, admin_drain},
    {"POST", "/kvroute/resume", FOR_ADMINS, admin_resume},
};

static const struct route *find_route(struct slice path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (slice_is(path, routes[i].path))
            return &routes[i];
    }
    return NULL;
}

static enum audience find_audience(const struct options *options,
                                   const struct http_request *request)
{
    char storage[PATH_BYTES_MAX];
    const struct route *route = find_route(path_normalise(request->target, storage));
    if (route && route->audience == FOR_ADMINS)
        return FOR_ADMINS;

    /* A browser sends no credentials with a preflight. */
    if (cors_is_preflight(options, request))
        return FOR_ANYONE;
    return route ? route->audience : FOR_CLIENTS;
}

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
    if (slice_is(slice_is(method, "HEAD") ? SLICE("GET") : method, route->method)) {
        route->serve(proxy, exchange);
        return;
    }
    http_write_header(http_exchange_headers(exchange), "allow", slice_of(route->method));
    respond_error(proxy, exchange, 405, "this path does not take that method");
}

static void serve_other(struct proxy *proxy, struct http_exchange *exchange, struct slice path)
{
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

static void serve(struct proxy *proxy, struct http_exchange *exchange)
{
    const struct http_request *request = http_exchange_request(exchange);
    char storage[PATH_BYTES_MAX];
    struct slice path = path_normalise(request->target, storage);
    const struct route *route = find_route(path);

    if (!path.data)
        routes_refuse(proxy, exchange, 400,
                      "the request target must be a path of at most 2048 bytes, without a #");
    else if (cors_is_preflight(proxy->router->options, request))
        respond(proxy, exchange, 200, "text/plain", &(struct buffer){0});
    else if (route)
        serve_own(route, proxy, exchange);
    else
        serve_other(proxy, exchange, path);
}

int routes_screen(void *context, struct http_exchange *exchange, const char **cause)
{
    struct router *router = ((struct proxy *)context)->router;
    struct http_request *request = http_exchange_request(exchange);
    enum audience audience = find_audience(router->options, request);

    if (audience == FOR_ADMINS) {
        struct sockaddr_storage peer = {0};
        http_exchange_peer(exchange, &peer);
        return guard_judge(&router->guard, &peer, request->head.headers, cause);
    }
    cors_write_headers(router->options, request, http_exchange_headers(exchange));
    return audience == FOR_CLIENTS ? client_screen(router, request, cause) : 0;
}

void routes_handle(void *context, struct http_exchange *exchange)
{
    struct proxy *proxy = context;
    if (proxy->router->validators &&
        find_audience(proxy->router->options, http_exchange_request(exchange)) == FOR_CLIENTS)
        client_admit(proxy, exchange, serve);
    else
        serve(proxy, exchange);
}

void routes_handle_metrics(void *proxy, struct http_exchange *exchange)
{
    char storage[PATH_BYTES_MAX];
    if (slice_is(path_normalise(http_exchange_request(exchange)->target, storage), "/metrics"))
        serve(proxy, exchange);
    else
        respond_error(proxy, exchange, 404, "this port serves only /metrics");
}

void routes_refuse(void *proxy, struct http_exchange *exchange, int status, const char *cause)
{
    const char *type = status == 503 ? "router_exhausted" : "invalid_request";
    metrics_count(METRIC_REQUEST_ERRORS,
                  LABELS(endpoint_other.route, status == 401 || status == 403 ? "denied" : type));
    respond_error(proxy, exchange, status, cause);
}
