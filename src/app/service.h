/* A whole router, wired together. The loop that starts it becomes its control thread. */
#pragma once

#include "app/reconfigure.h"

struct service;

/* Called once, on the loop. `problem` is NULL if clients can now connect. */
typedef void service_opened(void *owner, const struct problem *problem);

/* Borrows `options` until stopped. NULL means that `problem` is set. */
struct service *service_start(struct loop *loop, const struct options *options,
                              service_opened *opened, void *owner, struct problem *problem);

const char *service_url(const struct service *service);

/* The access log and the certificates. */
void service_reopen_files(struct service *service);

struct running service_running(struct service *service);

/* Call at most once. Lets open requests end, and then calls `drained` on the loop. */
void service_drain(struct service *service, void (*drained)(void *owner));

/* On the loop, but not from inside `opened`. Accepts NULL. */
void service_stop(struct service *service);
