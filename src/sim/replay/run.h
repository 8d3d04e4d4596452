/* One replay in progress. Private to this folder. */
#pragma once

#include "fleet/fleet.h"
#include "scheduler/scheduler.h"
#include "sim/replay/baselines.h"
#include "sim/replay/event_queue.h"
#include "sim/replay/replay.h"

struct replayed_engine {
    struct sim_event step_end;
    struct run *run;
    struct sim_engine *engine;
    struct target *target; /* NULL if this place has no engine now. */
    bool is_stepping;
    bool is_leaving; /* It has left the fleet, and is finishing its requests. */
};

/* A sender at work. */
struct source {
    struct run *run;
    const struct sender *sender;
    struct share share;
    struct sim_event arrival;
    size_t next_request; /* The position in the trace. */
    uint64_t lap;        /* Names this pass through the trace. Zero keeps the trace's own blocks. */
    double lap_start_s;
    size_t waiting; /* Its requests that have not been sent to an engine. */
    size_t open;
};

/* A request, from its arrival to its end. */
struct replayed_request {
    struct run *run;
    struct source *source;
    struct conversation *conversation; /* NULL unless the loop is closed. */
    uint64_t session;                  /* Only baselines that need session ids may read this. */
    struct request_result result;
    bool streamed;
    struct sim_event give_up;

    struct ticket ticket;
    struct sim_event next_try;
    struct list gated; /* Among those that the session gate keeps waiting. */
    struct lease lease;
    struct sim_job job;
    uint64_t hashes[];
};

struct run {
    const struct experiment *experiment;
    const struct policy *policy;
    double speed;
    bool has_feed;
    bool failed;
    struct event_queue events;
    struct outcomes outcomes;

    /* The clients. */
    struct source sources[SENDERS_MAX];
    size_t measured_open; /* Requests that arrived in the window, and have not ended. */
    struct conversation *conversations;
    struct random random;

    /* The router and its engines. */
    struct fleet *fleet;
    struct fleet_view *view;
    struct replayed_engine *nodes; /* By their targets' slots. */
    uint64_t engines_opened;
    struct autoscaler *autoscaler; /* May be NULL. */
    struct placer placer;
    struct scheduler scheduler;
    struct session_gate *gate; /* NULL unless that baseline stands in for the router. */
    struct buffer blocks;
    struct buffer matches;
};

/* clients.c. False means out of memory. */
bool clients_start(struct run *run);

/* The request has left the router, for an engine or for good. */
void clients_hear_sent(struct replayed_request *replayed);

/* Takes the request's result, and frees the request. */
void clients_hear_end(struct replayed_request *replayed);

/* replay.c */
void replay_arrive(struct replayed_request *replayed);
void replay_send(struct replayed_request *replayed, uint32_t engine);
void replay_abandon(struct replayed_request *replayed);
sim_token_made replay_token_made;

/* engines.c. Opening takes the first free place, and is false if memory ran out. */
bool engines_open(struct run *run);
void engines_step(struct replayed_engine *node);
void engines_retire(struct replayed_engine *node);
void engines_close_if_drained(struct replayed_engine *node);
void engines_close(struct replayed_engine *node);

/* Shows the router the engines that have been opened or retired. */
void engines_announce(struct run *run);

/* autoscaler.c. It is one allocation, for free(). NULL means out of memory. */
struct autoscaler *autoscaler_create(struct run *run);

/* session_gate.c. NULL means out of memory. */
struct session_gate *session_gate_create(struct run *run);
void session_gate_destroy(struct session_gate *gate); /* Accepts NULL. */
void session_gate_arrive(struct session_gate *gate, struct replayed_request *replayed);
void session_gate_end(struct session_gate *gate, struct replayed_request *replayed);
