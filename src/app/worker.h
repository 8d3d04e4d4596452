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
};

bool worker_start(struct worker *worker, struct router *router, struct problem *problem);

/* From another thread. Closes every connection, and waits for the thread to end. */
void worker_stop(struct worker *worker);
