/*
 * The requests that wait, in flows. A flow is a line of requests that could all use the same room,
 * so only its first request needs to be woken. Everything here needs the scheduler's lock.
 *
 * Within a flow each share has a lane. The lane of the share that has been served least goes first,
 * and within a lane the earliest turn does.
 */
#pragma once

#include "base/heap.h"
#include "base/list.h"
#include "fleet/engine.h"
#include "scheduler/share.h"

enum flow_kind {
    FLOW_ADMISSION, /* For the router's own limits. */
    FLOW_MODEL,     /* For any engine of a model and role. */
    FLOW_ENGINE,    /* For the one engine that the requests are pinned to. */
    FLOW_RETRY,     /* One request alone, which may not use the engines that have failed it. */
};

struct flow_key {
    enum flow_kind kind;
    enum role role;
    struct model *model; /* NULL for admission. */
    uint64_t id;         /* Of the engine or the request, for those two kinds. */

    /* The scheduler sets these, for requests that placement holds. */
    enum hold_reason hold;
    bool is_batch;
};

/* What a request waits for. */
enum awaited {
    AWAITED_NOTHING,
    AWAITED_ADMISSION,
    AWAITED_ENGINE, /* Any engine at all, since none is available. */
    AWAITED_ROOM,   /* An engine that is below its limit of requests. */
    AWAITED_SLOT,   /* The place under the router's limit that it gave up to wait for an engine. */

    /* These are holds, in the order of enum hold_reason. */
    AWAITED_OBJECTIVE,
    AWAITED_CACHE,
    AWAITED_TURN,
    AWAITED_IDLE_TIME,
    AWAITED_COUNT,
};

static inline bool awaited_is_hold(enum awaited awaited)
{
    return awaited >= AWAITED_OBJECTIVE;
}

static inline enum hold_reason awaited_hold_reason(enum awaited awaited)
{
    return awaited_is_hold(awaited) ? (enum hold_reason)(awaited - AWAITED_OBJECTIVE + HOLD_PLANNED)
                                    : HOLD_NONE;
}

/* Embedded in whatever waits. */
struct waiter {
    struct heap_node node;
    struct lane *lane; /* NULL unless it waits. Only its owner changes this. */
    enum awaited awaited;

    /* Called under the lock, on any thread, and not again until the owner clears `is_woken`. */
    void (*wake)(struct waiter *waiter);
    _Atomic bool is_woken;
};

struct lane {
    struct heap_node node;
    struct flow *flow;
    struct share *share;
    struct heap waiters;
    struct list bucket;
    struct list sibling; /* Among its share's lanes. */

    /* How its late requests fare. See scheduler/lines.c. */
    uint32_t late_count;
    uint64_t late_served;
    bool has_refused;
};

struct flow {
    struct flow_key key;
    struct heap lanes;
    struct list bucket;
    struct list awaiting; /* Among the flows whose first requests wait for the same thing. */
};

enum {
    FLOW_BUCKETS = 256,
    LANE_BUCKETS = 2048
};

struct flows {
    struct list buckets[FLOW_BUCKETS];
    struct list lane_buckets[LANE_BUCKETS];
    struct list awaiting[AWAITED_COUNT]; /* Each is in the order of its flows' first requests. */
};

/* A place in the order of waiting. */
struct rank {
    double service;
    double turn;
};

static inline bool rank_is_before(struct rank one, struct rank other)
{
    return one.service != other.service ? one.service < other.service : one.turn < other.turn;
}

static inline struct rank waiter_rank(const struct waiter *waiter)
{
    return (struct rank){waiter->lane->node.key, waiter->node.key};
}

static inline bool flow_keys_equal(const struct flow_key *one, const struct flow_key *other)
{
    return one->kind == other->kind && one->role == other->role && one->model == other->model &&
           one->id == other->id && one->hold == other->hold && one->is_batch == other->is_batch;
}

void flows_init(struct flows *flows);

/* These are NULL if nobody waits there. */
struct waiter *flows_first(const struct flows *flows, const struct flow_key *key);
struct lane *flows_lane(const struct flows *flows, const struct flow_key *key,
                        const struct share *share);

/* The lane with the most requests for its share's weight. Visits every lane of the flow. */
struct lane *flows_longest_lane(const struct flows *flows, const struct flow_key *key);

/* The smaller turn goes first. False means out of memory. */
bool flows_join(struct flows *flows, struct waiter *waiter, const struct flow_key *key,
                struct share *share, double turn);

/* Call after joining, and whenever the waiter finds that it waits for something else. */
void flows_await(struct flows *flows, struct waiter *waiter, enum awaited awaited);

/* These three wake whoever becomes the first of a flow. There may be room for more than one. */
void flows_leave(struct flows *flows, struct waiter *waiter);
void flows_change_turn(struct flows *flows, struct waiter *waiter, double turn);
void flows_follow_service(struct flows *flows, struct share *share);

/* Wakes the first of each flow that waits for this, in order. */
void flows_wake(struct flows *flows, enum awaited awaited);

void waiter_wake(struct waiter *waiter);
