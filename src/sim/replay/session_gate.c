/*
 * A baseline after llm-d's port of ThunderAgent, which is given the trace's session ids. It is our
 * reading of the published rule.
 *
 * An engine's working set is the context of every session that it has admitted, running or idle.
 * The turns of an admitted session always pass, and overflow pauses the session that has been idle
 * longest. New and paused sessions wait until they fit, and may displace only sessions that have
 * been idle for longer than a lease.
 */
#include "sim/replay/run.h"

#include <math.h>
#include <stdlib.h>

static const double lease_s = 30;
static const double wait_max_s = 300;
static const double tick_s = 1;

const struct policy baseline_session_gate = {.alias = "session_gate"};

struct admitted_session {
    struct list link; /* In its engine's list, where the one that has been idle longest is first. */
    uint64_t id;
    uint32_t tokens;
    uint32_t running;
    double idle_since_s;
};

struct session_gate {
    struct run *run;
    struct sim_event tick;
    struct list waiting;    /* Oldest first. */
    struct list admitted[]; /* For each engine. */
};

static struct admitted_session *find_session(struct session_gate *gate, uint64_t id,
                                             uint32_t *engine)
{
    for (*engine = 0; id != 0 && *engine < gate->run->experiment->engine_count; ++*engine) {
        LIST_EACH (link, &gate->admitted[*engine]) {
            struct admitted_session *session = CONTAINER_OF(link, struct admitted_session, link);
            if (session->id == id)
                return session;
        }
    }
    return NULL;
}

/* The room that is left if sessions idle since before that time are displaced. */
static double room_tokens(const struct session_gate *gate, uint32_t engine, double idle_before_s)
{
    double room = gate->run->nodes[engine].target->capacity.tokens;
    LIST_EACH (link, &gate->admitted[engine]) {
        const struct admitted_session *session = CONTAINER_OF(link, struct admitted_session, link);
        if (session->running > 0 || session->idle_since_s >= idle_before_s)
            room -= session->tokens;
    }
    return room;
}

static void pass(struct session_gate *gate, struct replayed_request *replayed,
                 struct admitted_session *session, uint32_t engine)
{
    session->tokens = replayed->result.request->prompt_tokens;
    session->running++;

    double room = room_tokens(gate, engine, 0);
    LIST_EACH (link, &gate->admitted[engine]) {
        struct admitted_session *other = CONTAINER_OF(link, struct admitted_session, link);
        if (room < 0 && other->running == 0) {
            room += other->tokens;
            list_remove(link);
            free(other);
        }
    }
    list_remove(&replayed->gated);
    replay_send(replayed, engine);
}

/* Prefers the engine that still holds most of the prompt, and then the one with the most room. */
static void try_to_admit(struct session_gate *gate, struct replayed_request *replayed)
{
    struct run *run = gate->run;
    const struct trace_request *request = replayed->result.request;
    bool is_overdue = run->events.now_s - replayed->result.arrived_s >= wait_max_s;
    double best = -INFINITY;
    uint32_t chosen = 0;
    for (uint32_t i = 0; i < run->experiment->engine_count; i++) {
        double room = room_tokens(gate, i, run->events.now_s - lease_s);
        if (room < request->prompt_tokens && !is_overdue)
            continue;
        double held = block_cache_match(sim_engine_cache(run->nodes[i].engine), replayed->hashes,
                                        request->block_count);
        double merit = room + 16 * held * run->experiment->trace->block_tokens;
        if (merit > best) {
            best = merit;
            chosen = i;
        }
    }
    if (isinf(best))
        return;

    struct admitted_session *session = calloc(1, sizeof *session);
    run->failed |= !session;
    if (!session)
        return;
    replayed->session = replayed->session ? replayed->session : random_next(&run->placer.random);
    session->id = replayed->session;
    list_append(&gate->admitted[chosen], &session->link);
    pass(gate, replayed, session, chosen);
}

static void on_tick(struct sim_event *event)
{
    struct session_gate *gate = CONTAINER_OF(event, struct session_gate, tick);
    LIST_EACH (link, &gate->waiting)
        try_to_admit(gate, CONTAINER_OF(link, struct replayed_request, gated));
    if (!list_is_empty(&gate->waiting) && !gate->run->failed)
        event_queue_add(&gate->run->events, event, gate->run->events.now_s + tick_s);
}

void session_gate_arrive(struct session_gate *gate, struct replayed_request *replayed)
{
    uint32_t engine;
    struct admitted_session *session = find_session(gate, replayed->session, &engine);
    bool is_ticking = !list_is_empty(&gate->waiting);
    list_append(&gate->waiting, &replayed->gated);
    if (session)
        pass(gate, replayed, session, engine);
    else if (!is_ticking)
        on_tick(&gate->tick);
}

void session_gate_end(struct session_gate *gate, struct replayed_request *replayed)
{
    uint32_t engine;
    struct admitted_session *session = find_session(gate, replayed->session, &engine);
    bool was_sent = list_is_empty(&replayed->gated);
    list_remove(&replayed->gated);
    if (!session || !was_sent)
        return;
    session->running--;
    session->idle_since_s = gate->run->events.now_s;
    list_remove(&session->link);
    list_append(&gate->admitted[engine], &session->link);
}

struct session_gate *session_gate_create(struct run *run)
{
    size_t engines = run->experiment->engine_count;
    struct session_gate *gate = malloc(sizeof *gate + engines * sizeof(struct list));
    if (!gate)
        return NULL;
    *gate = (struct session_gate){run, {on_tick}};
    list_init(&gate->waiting);
    for (size_t i = 0; i < engines; i++)
        list_init(&gate->admitted[i]);
    return gate;
}

void session_gate_destroy(struct session_gate *gate)
{
    for (size_t i = 0; gate && i < gate->run->experiment->engine_count; i++) {
        LIST_EACH (link, &gate->admitted[i])
            free(CONTAINER_OF(link, struct admitted_session, link));
    }
    free(gate);
}
