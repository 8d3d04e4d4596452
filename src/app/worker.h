/* A thread that serves clients: one loop, with its servers and its part of the proxy. */
#pragma once

#include "proxy/proxy.h"

struct worker {
    struct loop loop;
    pthread_t thread;
    struct proxy proxy;
    struct http_server server;
    struct http_server metrics_server;
    struct task stop;
    struct task pause;
    pthread_barrier_t *barrier;
};

/* Borrows `tls`, which is NULL if clients speak plain HTTP. */
bool worker_start(struct worker *worker, struct router *router, struct tls_context *tls,
                  struct problem *problem);

/* From another thread, which waits: the http_server functions of like names, for both servers. */
void worker_drain(struct worker *worker);
void worker_expire(struct worker *worker);
bool worker_has_connections(struct worker *worker);

/*
 * From another thread. Between these two, every worker stands still between events. Each then takes
 * up the options anew. The barrier is for them all and the caller, and outlives them.
 */
void workers_pause(struct worker *workers, size_t count, pthread_barrier_t *barrier);
void workers_resume(pthread_barrier_t *barrier);

/* From another thread. Closes every connection, and waits for the thread to end. */
void worker_stop(struct worker *worker);
