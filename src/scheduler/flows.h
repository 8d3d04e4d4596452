/*
 * The requests that wait, in flows. A flow is a line of requests that could all use the same room,
 * so only its first request needs to be woken. Everything here needs the scheduler's lock.
 */
#pragma once

#include "base/heap.h"
#include "base/list.h"
#include "fleet/engine.h"

enum flow_kind {
    FLOW_ADMISSION, /* For the router's own limits. */
    FLOW_MODEL,     /* For any engine of a model and role. */
    FLOW_ENGINE,    /* For the one engine that the requests are pinned to. */
    FLOW_RETRY,     /* One request alone, which may not use the engines that have failed it. */
    FLOW_HOLD,      /* For the moment that placement has planned. */
};

struct flow_key {
    enum flow_kind kind;
    enum role role;
    struct model *model; /* NULL for admission. */
    uint64_t id;         /* Of the engine or the request, for those two kinds. */
};

/* What a request waits for. */
enum awaited {
    AWAITED_NOTHING,
    AWAITED_ADMISSION,
    AWAITED_ENGINE, /* Any engine at all, since none is available. */
    AWAITED_ROOM,   /* An engine that is below its limit of requests. */
    AWAITED_SLOT,   /* The place under the router's limit that it gave up to wait for an engine. */
    AWAITED_OBJECTIVE,
    AWAITED_COUNT,
};

/* Embedded in whatever waits. */
struct waiter {
    struct heap_node node;
    struct flow *flow; /* NULL unless it waits. */
    enum awaited awaited;

    /* Called under the lock, on any thread, and not again until the owner clears `is_woken`. */
    void (*wake)(struct waiter *waiter);
    _Atomic bool is_woken;
};

struct flow {
    struct flow_key key;
    struct heap waiters;
    struct list bucket;
    struct list awaiting; /* Among the flows whose first requests wait for the same thing. */
};

enum {
    FLOW_BUCKETS = 256
};

struct flows {
    struct list buckets[FLOW_BUCKETS];
    struct list awaiting[AWAITED_COUNT]; /* Each is in the order of its flows' first turns. */
};

static inline bool flow_keys_equal(const struct flow_key *one, const struct flow_key *other)
{
    return one->kind == other->kind && one->role == other->role && one->model == other->model &&
           one->id == other->id;
}

void flows_init(struct flows *flows);

/* NULL if nobody waits in that flow. */
struct waiter *flows_first(const struct flows *flows, const struct flow_key *key);

/* The smaller turn goes first. False means out of memory. */
bool flows_join(struct flows *flows, struct waiter *waiter, const struct flow_key *key,
                double turn);

/* Call after joining, and whenever the waiter finds that it waits for something else. */
void flows_await(struct flows *flows, struct waiter *waiter, enum awaited awaited);

/* Wakes the next in the flow, since there may be room for more than one. */
void flows_leave(struct flows *flows, struct waiter *waiter);

/* Wakes the first of each flow that waits for this, in the order of their turns. */
void flows_wake(struct flows *flows, enum awaited awaited);

void waiter_wake(struct waiter *waiter);
