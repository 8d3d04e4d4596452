#include "app/service.h"

#include "app/certificates.h"
#include "app/name_audit.h"
#include "app/parts.h"
#include "app/worker.h"
#include "base/log.h"
#include "base/system.h"
#include "batch/batches.h"
#include "discovery/management.h"
#include "http/listener.h"
#include "monitor/monitor.h"
#include "proxy/providers/listing.h"
#include "replicas/replicas.h"
#include "tracing/otlp/exporter.h"

#include <stdlib.h>

/* How long the port stays shut for engines that have not answered their first probe. */
static const double settle_timeout_s = 2;

/* The same, when the engines have first to be found. */
static const double discovery_timeout_s = 10;

static const double drain_check_s = 0.02;

/* How long clients get to take the errors that end their requests at --shutdown-timeout. */
static const double farewell_s = 1;

struct shutdown {
    struct alarm *alarm;
    void (*drained)(void *owner);
    double deadline_s;
    bool has_closed_ports;
    bool is_overdue;
};

struct service {
    struct router router;
    struct monitor monitor;
    struct control control;
    struct parts parts;
    struct management management;
    struct provider_listing *provider_listing;
    struct certificates certificates;
    struct name_audit names;
    struct shutdown shutdown;

    struct worker *workers;
    struct http_server **servers;
    struct http_server *metrics_server;
    size_t worker_count;
    pthread_barrier_t barrier;
    struct http_listener *listener;
    struct http_listener *metrics_listener;

    struct alarm *opening;
    service_opened *opened; /* NULL once called. */
    void *owner;
    struct problem problem;
};

/* Whether the router may go on. Two on one host would both want the default port. */
static bool forgo_metrics_port(struct service *service, const struct problem *problem)
{
    if (service->router.options->requires_metrics_port)
        return false;
    log_warning("%s; /metrics is only on the main port (--prometheus-port)", problem->message);
    http_listener_close(service->metrics_listener);
    service->metrics_listener = NULL;
    return true;
}

static bool start_listeners(void *context)
{
    struct service *service = context;
    return http_listener_start(service->listener, service->servers, service->worker_count,
                               &service->problem) &&
           (!service->metrics_listener ||
            http_listener_start(service->metrics_listener, &service->metrics_server, 1,
                                &service->problem) ||
            forgo_metrics_port(service, &service->problem));
}

static bool close_listeners(void *context)
{
    struct service *service = context;
    http_listener_close(service->listener);
    http_listener_close(service->metrics_listener);
    service->listener = NULL;
    service->metrics_listener = NULL;
    return true;
}

static void on_settled(void *owner)
{
    struct service *service = owner;
    if (service->opened)
        alarm_set(service->opening, 0);
}

static void open_to_clients(void *owner)
{
    struct service *service = owner;
    if (service->control.replicas &&
        replicas_warm_up(service->control.replicas, on_settled, service))
        return;

    service_opened *opened = service->opened;
    service->opened = NULL;

    name_audit_run(&service->names);
    struct proxy *last = &service->workers[service->worker_count - 1].proxy;
    bool listening = loop_call(&service->workers[0].loop, start_listeners, service) &&
                     batches_start(service->router.batches, last, &service->problem);
    if (listening && service->metrics_listener)
        log_info("serving metrics on %s", http_listener_url(service->metrics_listener));
    if (listening)
        log_info("listening on %s", service_url(service));
    opened(service->owner, listening ? NULL : &service->problem);
}

static bool start_control(struct service *service, struct loop *loop, struct problem *problem)
{
    struct router *router = &service->router;
    service->control = (struct control){
        .loop = loop,
        .options = router->options,
        .fleet = router->fleet,
        .monitor = &service->monitor,
        .placement = router->placement,
        .tenants = router->tenants,
        .key_seed = &router->hash_seed,
        .shared_secret = &router->shared_secret,
        .hash_seed = router->hash_seed,
        .policy_needs_feed = router_needs_feed(router),
    };
    return parts_check(router->options, problem) &&
           replicas_start(&service->control, &service->control.replicas, problem) &&
           parts_start(&service->parts, &service->control, problem);
}

static bool list_providers(struct service *service, struct loop *loop, struct problem *problem)
{
    service->provider_listing = provider_listing_start(loop, service->router.providers);
    return service->provider_listing || problem_set(problem, "out of memory");
}

static struct http_listener *claim_port(const struct options *options, const char *host,
                                        int64_t port, struct problem *problem)
{
    return options->reuse_port ? http_listener_share(host, (uint16_t)port, problem)
                               : http_listener_open(host, (uint16_t)port, problem);
}

static bool claim_ports(struct service *service, struct problem *problem)
{
    const struct options *options = service->router.options;
    service->listener = claim_port(options, options->host, options->port, problem);
    if (!service->listener)
        return false;
    if (!options->opens_metrics_port)
        return true;

    service->metrics_listener =
        claim_port(options, options->prometheus_host, options->prometheus_port, problem);
    return service->metrics_listener || forgo_metrics_port(service, problem);
}

static bool start_workers(struct service *service, struct problem *problem)
{
    int64_t threads = service->router.options->threads;
    size_t count = threads > 0 ? (size_t)threads : system_cpu_count();
    service->workers = calloc(count, sizeof *service->workers);
    service->servers = calloc(count, sizeof(struct http_server *));
    if (!service->workers || !service->servers)
        return problem_set(problem, "out of memory");

    pthread_barrier_init(&service->barrier, NULL, (unsigned)count + 1);
    for (; service->worker_count < count; service->worker_count++) {
        struct worker *worker = &service->workers[service->worker_count];
        if (!worker_start(worker, &service->router, service->certificates.for_clients, problem))
            return false;
        service->servers[service->worker_count] = &worker->server;
    }
    service->metrics_server = &service->workers[0].metrics_server;
    return true;
}

static void close_ports(struct service *service)
{
    /* Tasks keep their order, so each worker has its share of the backlog before it drains. */
    loop_call(&service->workers[0].loop, close_listeners, service);
    for (size_t i = 0; i < service->worker_count; i++)
        worker_drain(&service->workers[i]);

    parts_stop(&service->parts);
    log_info("no longer listening");
}

static bool has_connections(struct service *service)
{
    for (size_t i = 0; i < service->worker_count; i++) {
        if (worker_has_connections(&service->workers[i]))
            return true;
    }
    return false;
}

static void expire_requests(struct service *service)
{
    if (!service->shutdown.is_overdue)
        log_warning("ending the requests still open (--shutdown-timeout)");
    service->shutdown.is_overdue = true;
    for (size_t i = 0; i < service->worker_count; i++)
        worker_expire(&service->workers[i]);
}

static void advance_shutdown(void *owner)
{
    struct service *service = owner;
    struct shutdown *shutdown = &service->shutdown;
    double now_s = loop_now_s(service->control.loop);

    if (!shutdown->has_closed_ports) {
        close_ports(service);
        shutdown->has_closed_ports = true;
        shutdown->deadline_s = now_s + service->router.options->shutdown_timeout_s;
    }

    bool is_too_late = shutdown->is_overdue && now_s >= shutdown->deadline_s + farewell_s;
    if (is_too_late || !has_connections(service)) {
        shutdown->drained(service->owner);
        return;
    }
    if (now_s >= shutdown->deadline_s)
        expire_requests(service);
    alarm_set(shutdown->alarm, drain_check_s);
}

/* The next process cannot know of these, so this is the last chance to tell the operator. */
static void warn_of_drained_engines(const struct router *router)
{
    struct fleet_view *view = fleet_view(router->fleet);
    for (size_t i = 0; view && i < view->engine_count; i++) {
        if (view->engines[i]->drained)
            log_warning("engine %s is drained, and will get requests again after a restart",
                        view->engines[i]->url.text);
    }
    fleet_view_release(view);
}

void service_drain(struct service *service, void (*drained)(void *owner))
{
    warn_of_drained_engines(&service->router);
    service->router.draining = true;
    scheduler_end_holds(&service->router.scheduler);
    service->shutdown.drained = drained;
    if (service->opened)
        drained(service->owner); /* No client has been let in yet. */
    else
        alarm_set(service->shutdown.alarm, service->router.options->shutdown_delay_s);
}

void service_reopen_files(struct service *service)
{
    access_log_reopen(service->router.access_log);
    certificates_reload(&service->certificates);
}

struct running service_running(struct service *service)
{
    return (struct running){&service->router, &service->control,     &service->parts,
                            service->workers, service->worker_count, &service->barrier};
}

static bool create_alarms(struct service *service, struct loop *loop, struct problem *problem)
{
    service->opening = alarm_create(loop, open_to_clients, service);
    service->shutdown.alarm = alarm_create(loop, advance_shutdown, service);
    return (service->opening && service->shutdown.alarm) || problem_set(problem, "out of memory");
}

struct service *service_start(struct loop *loop, const struct options *options,
                              service_opened *opened, void *owner, struct problem *problem)
{
    struct service *service = calloc(1, sizeof *service);
    if (!service) {
        problem_set(problem, "out of memory");
        return NULL;
    }
    loop_start_helpers(loop);
    service->opened = opened;
    service->owner = owner;
    monitor_init(&service->monitor, loop, options, on_settled, service);
    management_init(&service->management, &service->control);
    service->router.management = &service->management;

    if (!router_init(&service->router, options, problem) ||
        !recorder_create(options, &service->router.shared_secret, &service->router.recorder,
                         problem) ||
        !batches_open(options, &service->router.batches, problem) ||
        !create_alarms(service, loop, problem) ||
        !name_audit_init(&service->names, loop, &service->router, problem) ||
        !exporter_start(options, &service->router.tracer, problem) ||
        !certificates_start(&service->certificates, loop, options, problem) ||
        !start_control(service, loop, problem) || !claim_ports(service, problem) ||
        !list_providers(service, loop, problem) || !start_workers(service, problem)) {
        service_stop(service);
        return NULL;
    }

    log_info("kvroute %s: policy %s, %zu threads, defaults of %s", KVROUTE_VERSION,
             algorithm_name(service->router.policies.usual->algorithm), service->worker_count,
             options->defaults_name);

    /* The time that starting took is not the engines' to make up. */
    uv_update_time(&loop->uv);
    double patience_s = service->monitor.was_held ? discovery_timeout_s : settle_timeout_s;
    alarm_set(service->opening, service->monitor.first_runs_pending > 0 ? patience_s : 0);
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
    batches_stop(service->router.batches);
    for (size_t i = 0; i < service->worker_count; i++)
        worker_stop(&service->workers[i]);
    batches_free(service->router.batches);
    exporter_stop(service->router.tracer);

    management_stop(&service->management);
    provider_listing_stop(service->provider_listing);
    parts_stop(&service->parts);
    replicas_stop(service->control.replicas);
    monitor_stop(&service->monitor);
    certificates_stop(&service->certificates);
    name_audit_stop(&service->names);
    alarm_destroy(service->shutdown.alarm);
    alarm_destroy(service->opening);
    router_free(&service->router);
    free(service->servers);
    free(service->workers);
    free(service);
}
