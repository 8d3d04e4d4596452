#include "app/service.h"

#include "app/parts.h"
#include "app/process.h"
#include "app/worker.h"
#include "base/log.h"
#include "http/listener.h"

#include <stdlib.h>

/* How long the port stays shut for engines that have not answered their first probe. */
static const double settle_timeout_s = 2;

struct service {
    struct router router;
    struct monitor monitor;
    struct control control;
    struct parts parts;

    struct worker *workers;
    struct http_server **servers;
    struct http_server *metrics_server;
    size_t worker_count;
    struct http_listener *listener;
    struct http_listener *metrics_listener;

    struct alarm *opening;
    service_opened *opened; /* NULL once called. */
    void *owner;
    struct problem problem;
};

static bool start_listeners(void *context)
{
    struct service *service = context;
    return http_listener_start(service->listener, service->servers, service->worker_count,
                               &service->problem) &&
           (!service->metrics_listener ||
            http_listener_start(service->metrics_listener, &service->metrics_server, 1,
                                &service->problem));
}

static bool close_listeners(void *context)
{
    struct service *service = context;
    http_listener_close(service->listener);
    http_listener_close(service->metrics_listener);
    return true;
}

static void open_to_clients(void *owner)
{
    struct service *service = owner;
    service_opened *opened = service->opened;
    service->opened = NULL;

    bool listening = loop_call(&service->workers[0].loop, start_listeners, service);
    if (listening && service->metrics_listener)
        log_info("serving metrics on %s", http_listener_url(service->metrics_listener));
    if (listening)
        log_info("listening on %s", service_url(service));
    opened(service->owner, listening ? NULL : &service->problem);
}

static void on_settled(void *owner)
{
    struct service *service = owner;
    if (service->opened)
        alarm_set(service->opening, 0);
}

static bool start_control(struct service *service, struct loop *loop, struct problem *problem)
{
    const struct router *router = &service->router;
    service->control = (struct control){
        .loop = loop,
        .options = router->options,
        .fleet = router->fleet,
        .monitor = &service->monitor,
        .placement = router->placement,
        .hash_seed = router->hash_seed,
        .policy_needs_feed =
            (router->policies.needs & NEEDS_FEED) && !router->options->lmcache_coordinator,
    };
    return parts_start(&service->parts, &service->control, problem);
}

static bool claim_ports(struct service *service, struct problem *problem)
{
    const struct options *options = service->router.options;
    service->listener = http_listener_open(options->host, (uint16_t)options->port, problem);
    if (!service->listener)
        return false;
    if (!options->given[OPTION_prometheus_host] && !options->given[OPTION_prometheus_port])
        return true;

    service->metrics_listener =
        http_listener_open(options->prometheus_host, (uint16_t)options->prometheus_port, problem);
    return service->metrics_listener != NULL;
}

static bool start_workers(struct service *service, struct problem *problem)
{
    int64_t threads = service->router.options->threads;
    size_t count = threads > 0 ? (size_t)threads : process_cpu_count();
    service->workers = calloc(count, sizeof *service->workers);
    service->servers = calloc(count, sizeof(struct http_server *));
    if (!service->workers || !service->servers)
        return problem_set(problem, "out of memory");

    for (; service->worker_count < count; service->worker_count++) {
        struct worker *worker = &service->workers[service->worker_count];
        if (!worker_start(worker, &service->router, problem))
            return false;
        service->servers[service->worker_count] = &worker->server;
    }
    service->metrics_server = &service->workers[0].metrics_server;
    return true;
}

struct service *service_start(struct loop *loop, const struct options *options,
                              service_opened *opened, void *owner, struct problem *problem)
{
    struct service *service = calloc(1, sizeof *service);
    if (service)
        service->opening = alarm_create(loop, open_to_clients, service);
    if (!service || !service->opening) {
        free(service);
        problem_set(problem, "out of memory");
        return NULL;
    }
    service->opened = opened;
    service->owner = owner;
    monitor_init(&service->monitor, loop, options, on_settled, service);

    if (!router_init(&service->router, options, problem) ||
        !start_control(service, loop, problem) || !claim_ports(service, problem) ||
        !start_workers(service, problem)) {
        service_stop(service);
        return NULL;
    }

    log_info("kvroute %s: policy %s, %zu threads, defaults of %s", KVROUTE_VERSION,
             algorithm_name(service->router.policies.usual->algorithm), service->worker_count,
             dialect_name(options->dialect));
    alarm_set(service->opening, service->monitor.first_runs_pending > 0 ? settle_timeout_s : 0);
    return service;
}

const char *service_url(const struct service *service)
{
    return http_listener_url(service->listener);
}

void service_stop(struct service *service)
{
    if (!service)
        return;

    if (service->worker_count > 0)
        loop_call(&service->workers[0].loop, close_listeners, service);
    else
        close_listeners(service);
    for (size_t i = 0; i < service->worker_count; i++)
        worker_stop(&service->workers[i]);

    parts_stop(&service->parts);
    monitor_stop(&service->monitor);
    alarm_destroy(service->opening);
    router_free(&service->router);
    free(service->servers);
    free(service->workers);
    free(service);
}
