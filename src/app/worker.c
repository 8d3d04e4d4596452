#include "app/worker.h"

#include "app/routes.h"

static void *run(void *worker)
{
    loop_run(&((struct worker *)worker)->loop);
    return NULL;
}

static void stop(struct task *task)
{
    struct worker *worker = CONTAINER_OF(task, struct worker, stop);
    loop_finish(&worker->loop);
    http_server_stop(&worker->server);
    http_server_stop(&worker->metrics_server);
    proxy_stop(&worker->proxy);
}

bool worker_start(struct worker *worker, struct router *router, struct tls_context *tls,
                  struct problem *problem)
{
    if (!loop_init(&worker->loop))
        return problem_set(problem, "cannot create an event loop: too many open files");
    proxy_init(&worker->proxy, router, &worker->loop);
    worker->stop.run = stop;

    struct http_server_settings settings = {
        .handle = routes_handle,
        .screen = routes_screen,
        .refuse = routes_refuse,
        .context = &worker->proxy,
        .tls = tls,
        .budget = &router->body_budget,
        .body_bytes_max = router->options->body_bytes_max,
        .stall_timeout_s = router->options->client_timeout_s,
        .idle_timeout_s = router->options->client_idle_timeout_s,
    };
    http_server_init(&worker->server, &worker->loop, &settings);
    settings.handle = routes_handle_metrics;
    settings.screen = NULL; /* Scrapers need no key. */
    settings.tls = NULL;
    http_server_init(&worker->metrics_server, &worker->loop, &settings);

    int error = pthread_create(&worker->thread, NULL, run, worker);
    if (error != 0)
        return problem_set(problem, "cannot start a thread: %s", strerror(error));
    pthread_setname_np(worker->thread, "kvroute-worker");
    return true;
}

static bool drain(void *context)
{
    struct worker *worker = context;
    http_server_drain(&worker->server);
    http_server_drain(&worker->metrics_server);
    return true;
}

void worker_drain(struct worker *worker)
{
    loop_call(&worker->loop, drain, worker);
}

static bool expire(void *context)
{
    struct worker *worker = context;
    http_server_expire(&worker->server);
    http_server_expire(&worker->metrics_server);
    return true;
}

void worker_expire(struct worker *worker)
{
    loop_call(&worker->loop, expire, worker);
}

static bool has_connections(void *context)
{
    const struct worker *worker = context;
    return http_server_has_connections(&worker->server) ||
           http_server_has_connections(&worker->metrics_server);
}

bool worker_has_connections(struct worker *worker)
{
    return loop_call(&worker->loop, has_connections, worker);
}

void worker_stop(struct worker *worker)
{
    loop_post(&worker->loop, &worker->stop);
    pthread_join(worker->thread, NULL);
}
