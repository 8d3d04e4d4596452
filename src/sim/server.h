/* A simulated engine on the real clock, behind vLLM's HTTP API. It belongs to one loop. */
#pragma once

#include "base/loop.h"
#include "sim/engine.h"

struct sim_server;

/* Listens on a free loopback port. NULL means that `problem` is set. */
struct sim_server *sim_server_start(struct loop *loop, const struct sim_settings *settings,
                                    struct problem *problem);

const char *sim_server_url(const struct sim_server *server);

/* Closes every connection. Accepts NULL. */
void sim_server_stop(struct sim_server *server);
