/* A simulated engine on the real clock, behind vLLM's HTTP API. It belongs to one loop. */
#pragma once

#include "base/loop.h"
#include "sim/engine.h"

/* A POST here makes the engine drop every connection, and come back a little later. */
#define SIM_KILL_PATH "/simulated/kill"

struct sim_server;

/* Listens on a free loopback port. NULL means that `problem` is set. */
struct sim_server *sim_server_start(struct loop *loop, const struct sim_settings *settings,
                                    struct problem *problem);

/* A stream's first event leaves at once, and the others in writes of this many: at least one. */
void sim_server_batch_events(struct sim_server *server, uint32_t tokens_per_write);

const char *sim_server_url(const struct sim_server *server);

/* Closes every connection. Accepts NULL. */
void sim_server_stop(struct sim_server *server);
