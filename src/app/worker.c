#include "app/worker.h"

#include "app/routes.h"

static void *run(void *context)
{
    struct worker *worker = context;
    loop_run(&worker->loop);
    proxy_free(&worker->proxy);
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

static void take_limits(struct http_server_settings *settings, const struct options *options)
{
    settings->body_bytes_max = options->body_bytes_max;
    settings->stall_timeout_s = options->client_timeout_s;
    settings->idle_timeout_s = options->client_idle_timeout_s;
}

static void pause_for_reload(struct task *task)
{
    struct worker *worker = CONTAINER_OF(task, struct worker, pause);
    pthread_barrier_t *barrier = worker->barrier;
    pthread_barrier_wait(barrier);
    pthread_barrier_wait(barrier);

    const struct options *options = worker->proxy.router->options;
    take_limits(&worker->server.settings, options);
    take_limits(&worker->metrics_server.settings, options);
    worker->proxy.pool.idle_timeout_s = options->pool_idle_timeout_s;
}

void workers_pause(struct worker *workers, size_t count, pthread_barrier_t *barrier)
{
    for (size_t i = 0; i < count; i++) {
        workers[i].barrier = barrier;
        loop_post(&workers[i].loop, &workers[i].pause);
    }
    pthread_barrier_wait(barrier);
}

void workers_resume(pthread_barrier_t *barrier)
{
    pthread_barrier_wait(barrier);
}

bool worker_start(struct worker *worker, struct router *router, struct tls_context *tls,
                  struct problem *problem)
{
    if (!loop_init(&worker->loop))
        return problem_set(problem, "cannot create an event loop: too many open files");
    proxy_init(&worker->proxy, router, &worker->loop);
    worker->stop.run = stop;
    worker->pause.run = pause_for_reload;

    struct http_server_settings settings = {
        .handle = routes_handle,
        .screen = routes_screen,
        .refuse = routes_refuse,
        .context = &worker->proxy,
        .tls = tls,
        .budget = &router->body_budget,
    };
    take_limits(&settings, router->options);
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
