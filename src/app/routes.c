#include "app/routes.h"

#include "access/cors.h"
#include "admin/admin.h"
#include "batch/batches.h"
#include "metrics/metrics.h"
#include "proxy/clients.h"
#include "proxy/respond.h"

#include <stdio.h>

enum audience {
    FOR_ANYONE,
    FOR_CLIENTS,
    FOR_ADMINS,
    FOR_ADMIN_PAGES, /* A browser cannot show a key until the page has asked for it. */
};

/*
 * The router's own routes. All other paths are for clients, and go to engines or nowhere. A path
 * has a row for each of its methods. One that ends in a slash takes a parameter after it, which its
 * handler reads with path_parameter.
 */
#define ROUTE(method, path, audience, serve)              \
    {                                                     \
        method, {path, sizeof(path) - 1}, audience, serve \
    }
#define BATCH_ROUTE(method, path, serve)                           \
    {                                                              \
        method, {path, sizeof(path) - 1}, FOR_CLIENTS, serve, true \
    }
static const struct route {
    const char *method;
    struct slice path;
    enum audience audience;
    void (*serve)(struct proxy *proxy, struct http_exchange *exchange);
    bool needs_batches;
} routes[] = {
    ROUTE("GET", "/health", FOR_ANYONE, admin_health),
    ROUTE("GET", "/liveness", FOR_ANYONE, admin_liveness),
    ROUTE("GET", "/readiness", FOR_ANYONE, admin_readiness),
    ROUTE("GET", "/metrics", FOR_CLIENTS, admin_metrics),
    ROUTE("GET", "/v1/models", FOR_CLIENTS, admin_models),

    /* production-stack's. */
    ROUTE("GET", "/version", FOR_CLIENTS, admin_version),
    ROUTE("GET", "/engines", FOR_CLIENTS, admin_engines),
    ROUTE("GET", "/is_sleeping", FOR_CLIENTS, admin_is_sleeping),
    ROUTE("POST", "/sleep", FOR_ADMINS, admin_sleep),
    ROUTE("POST", "/wake_up", FOR_ADMINS, admin_wake_up),

    /* vllm-project/router's. SGLang's server information holds its API key. */
    ROUTE("GET", "/list_workers", FOR_CLIENTS, admin_list_workers),
    ROUTE("GET", "/workers", FOR_CLIENTS, admin_workers),
    ROUTE("POST", "/workers", FOR_ADMINS, admin_create_worker),
    ROUTE("GET", "/workers/", FOR_CLIENTS, admin_worker),
    ROUTE("DELETE", "/workers/", FOR_ADMINS, admin_delete_worker),
    ROUTE("POST", "/add_worker", FOR_ADMINS, admin_add_worker),
    ROUTE("POST", "/remove_worker", FOR_ADMINS, admin_remove_worker),
    ROUTE("GET", "/get_loads", FOR_CLIENTS, admin_loads),
    ROUTE("POST", "/flush_cache", FOR_ADMINS, admin_flush_cache),
    ROUTE("GET", "/get_model_info", FOR_CLIENTS, admin_model_info),
    ROUTE("GET", "/get_server_info", FOR_ADMINS, admin_server_info),
    ROUTE("GET", "/health_generate", FOR_CLIENTS, admin_health_generate),
    ROUTE("GET", "/scheduling/diagnostics", FOR_CLIENTS, admin_scheduling),
    ROUTE("POST", "/finish_session", FOR_CLIENTS, admin_finish_session),

    /* OpenAI's, under --enable-batch-api. */
    BATCH_ROUTE("GET", "/v1/files", batch_list_files),
    BATCH_ROUTE("POST", "/v1/files", batch_upload_file),
    BATCH_ROUTE("GET", "/v1/files/", batch_get_file),
    BATCH_ROUTE("DELETE", "/v1/files/", batch_delete_file),
    BATCH_ROUTE("GET", "/v1/batches", batch_list_jobs),
    BATCH_ROUTE("POST", "/v1/batches", batch_create_job),
    BATCH_ROUTE("GET", "/v1/batches/", batch_get_job),
    BATCH_ROUTE("POST", "/v1/batches/", batch_cancel_job),
    BATCH_ROUTE("DELETE", "/v1/batches/", batch_cancel_job),

    /* Ours alone. */
    ROUTE("GET", "/kvroute", FOR_ADMIN_PAGES, admin_page),
    ROUTE("GET", "/kvroute/assets/", FOR_ADMIN_PAGES, admin_page_asset),
    ROUTE("GET", "/kvroute/status", FOR_ADMINS, admin_status),
    ROUTE("GET", "/kvroute/decisions", FOR_ADMINS, admin_decisions),
    ROUTE("GET", "/kvroute/decisions/", FOR_ADMINS, admin_decision),
    ROUTE("POST", "/kvroute/explain", FOR_ADMINS, admin_explain),
    ROUTE("POST", "/kvroute/drain", FOR_ADMINS, admin_drain),
    ROUTE("POST", "/kvroute/resume", FOR_ADMINS, admin_resume),
};

static bool has_path(const struct route *route, struct slice path)
{
    /* Every request is held against every row, and this turns most away. */
    size_t length = route->path.length;
    if (path.length < length || path.data[1] != route->path.data[1])
        return false;

    bool takes_parameter = route->path.data[length - 1] == '/';
    return slice_equal(takes_parameter ? slice_first(path, length) : path, route->path);
}

static bool has_method(const struct route *route, struct slice method)
{
    return slice_is(slice_is(method, "HEAD") ? SLICE("GET") : method, route->method);
}

static bool is_passed_through(const struct options *options, struct slice path, bool by_wildcard)
{
    for (size_t i = 0; i < options->pass_through.count; i++) {
        struct slice pattern = slice_of(options->pass_through.items[i]);
        bool any_ending = by_wildcard && slice_ends_with(pattern, "*");
        pattern.length -= any_ending || (pattern.length > 1 && slice_ends_with(pattern, "/"));
        if (slice_equal(any_ending ? slice_first(path, pattern.length) : path, pattern))
            return true;
    }
    return false;
}

/* Failing a row with the request's method, the first with its path. */
static const struct route *find_route(const struct options *options,
                                      const struct http_request *request)
{
    /* Engines have routes of the same names, such as /version, and the operator may prefer them. */
    if (is_passed_through(options, request->path, false))
        return NULL;

    const struct route *first = NULL;
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (!has_path(&routes[i], request->path) || (routes[i].needs_batches && !options->batches))
            continue;
        if (has_method(&routes[i], request->method))
            return &routes[i];
        first = first ? first : &routes[i];
    }
    return first;
}

static enum audience find_audience(const struct options *options,
                                   const struct http_request *request)
{
    const struct route *route = request->route;
    if (route && route->audience >= FOR_ADMINS)
        return route->audience;

    /* A browser sends no credentials with a preflight. */
    if (cors_is_preflight(options, request))
        return FOR_ANYONE;
    return route ? route->audience : FOR_CLIENTS;
}

/* A proxy in front may or may not have removed the prefix. Engines never see it. */
static void strip_root_path(struct slice root, struct slice *target)
{
    root = slice_trim(root);
    slice_skip(&root, "/");
    root.length -= slice_ends_with(root, "/");

    struct slice rest = *target;
    if (root.length == 0 || !slice_skip(&rest, "/") ||
        !slice_equal(slice_first(rest, root.length), root))
        return;
    rest = slice_after(rest, root.length);
    if (slice_starts_with(rest, "/"))
        *target = rest;
}

/* Sets the request's path, which stays absent if the target has none. False means no memory. */
static bool read_path(const struct options *options, struct http_request *request)
{
    if (options->root_path)
        strip_root_path(slice_of(options->root_path), &request->target);

    char storage[PATH_BYTES_MAX];
    struct slice path = path_normalise(request->target, storage);
    if (!path.data)
        return true;

    request->path = slice_first(request->target, path.length);
    if (slice_equal(request->path, path))
        return true;
    request->path_copy = slice_duplicate(path);
    request->path = request->path_copy ? (struct slice){request->path_copy, path.length} : NO_SLICE;
    return request->path_copy;
}

static void refuse_method(struct proxy *proxy, struct http_exchange *exchange, struct slice path)
{
    struct buffer *headers = http_exchange_headers(exchange);
    const char *separator = "allow: ";
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (!has_path(&routes[i], path))
            continue;
        buffer_printf(headers, "%s%s%s", separator, routes[i].method,
                      has_method(&routes[i], SLICE("HEAD")) ? ", HEAD" : "");
        separator = ", ";
    }
    buffer_append_text(headers, "\r\n");
    respond_error(proxy, exchange, 405, "this path does not take that method");
}

static const char *advise_on_path(struct slice path)
{
    if (slice_is(path, "/"))
        return "the API is under /v1, and the status page at /kvroute/";

    char versioned[64];
    snprintf(versioned, sizeof versioned, "/v1%.*s", SLICE_PRINT(slice_first(path, 60)));
    const struct endpoint *endpoint = endpoint_find(slice_of(versioned));
    if (slice_is(path, "/models") || (endpoint && endpoint != &endpoint_other))
        return "the client's base URL should end in /v1";
    return "--pass-through would let it reach engines";
}

static bool shows_others_objects(const struct endpoint *endpoint, struct slice method)
{
    return endpoint && endpoint->lists_objects &&
           (slice_is(method, "GET") || slice_is(method, "HEAD"));
}

static void serve_other(struct proxy *proxy, struct http_exchange *exchange, struct slice path)
{
    struct slice method = http_exchange_request(exchange)->method;
    if (slice_starts_with(path, "/v1/models/") && slice_is(method, "GET") &&
        admin_model(proxy, exchange))
        return;

    const struct endpoint *endpoint = endpoint_find(path);
    bool is_listing = shows_others_objects(endpoint, method);
    if ((endpoint && !is_listing) || is_passed_through(proxy->router->options, path, true)) {
        proxy_serve(proxy, exchange, endpoint ? endpoint : &endpoint_other, false);
        return;
    }

    struct problem problem;
    if (is_listing) {
        problem_set(
            &problem,
            "%s would list what other clients have created; --pass-through would allow that",
            endpoint->route);
        routes_refuse(proxy, exchange, 403, problem.message);
        return;
    }
    problem_set(&problem, "%.*s is not an inference path; %s", SLICE_PRINT(slice_first(path, 200)),
                advise_on_path(path));
    routes_refuse(proxy, exchange, 404, problem.message);
}

static void serve(struct proxy *proxy, struct http_exchange *exchange)
{
    const struct http_request *request = http_exchange_request(exchange);
    const struct route *route = request->route;

    if (!request->path.data)
        routes_refuse(proxy, exchange, 400,
                      "the request target must be a path of at most 2048 bytes, without a #");
    else if (cors_is_preflight(proxy->router->options, request))
        respond(proxy, exchange, 200, "text/plain", &(struct buffer){0});
    else if (!route)
        serve_other(proxy, exchange, request->path);
    else if (has_method(route, request->method))
        route->serve(proxy, exchange);
    else
        refuse_method(proxy, exchange, request->path);
}

int routes_screen(void *context, struct http_exchange *exchange, const char **cause)
{
    struct router *router = ((struct proxy *)context)->router;
    struct http_request *request = http_exchange_request(exchange);
    if (!read_path(router->options, request)) {
        *cause = "the router is out of memory";
        return 503;
    }

    const struct route *route = request->route = find_route(router->options, request);
    request->is_read_in_parts = route && route->serve == batch_upload_file;
    enum audience audience = find_audience(router->options, request);
    if (audience >= FOR_ADMINS) {
        int status = guard_judge(&router->guard, router->options, exchange, cause);
        return status == 401 && audience == FOR_ADMIN_PAGES ? 0 : status;
    }
    cors_write_headers(router->options, request, http_exchange_headers(exchange));
    return audience == FOR_CLIENTS ? client_screen(router, exchange, cause) : 0;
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

void routes_handle_metrics(void *context, struct http_exchange *exchange)
{
    struct proxy *proxy = context;
    struct http_request *request = http_exchange_request(exchange);
    struct slice path = read_path(proxy->router->options, request) ? request->path : NO_SLICE;

    /* vllm-project/router's port of this kind answers these as well. */
    bool is_probe = slice_is(path, "/health");
    const char *cause;
    int refusal = is_probe ? 0 : client_screen_page(proxy->router, request, &cause);
    if (refusal) {
        routes_refuse(proxy, exchange, refusal, cause);
    } else if (is_probe || slice_is(path, "/metrics") || slice_is(path, "/")) {
        request->path = is_probe ? SLICE("/liveness") : SLICE("/metrics");
        const struct route *route = request->route = find_route(proxy->router->options, request);
        if (!is_probe && route && has_method(route, request->method))
            admin_all_metrics(proxy, exchange);
        else
            serve(proxy, exchange);
    } else {
        respond_error(proxy, exchange, 404, "this port serves only /metrics and /health");
    }
}

void routes_refuse(void *proxy, struct http_exchange *exchange, int status, const char *cause)
{
    const char *type = status == 503 ? "router_exhausted" : "invalid_request";
    metrics_count(METRIC_REQUEST_ERRORS,
                  LABELS(endpoint_other.route, status == 401 || status == 403 ? "denied" : type));
    respond_error(proxy, exchange, status, cause);
}
