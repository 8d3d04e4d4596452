#include "scheduler/flows.h"

#include <stdlib.h>

void flows_init(struct flows *flows)
{
    for (size_t i = 0; i < FLOW_BUCKETS; i++)
        list_init(&flows->buckets[i]);
    for (size_t i = 0; i < LANE_BUCKETS; i++)
        list_init(&flows->lane_buckets[i]);
    for (size_t i = 0; i < AWAITED_COUNT; i++)
        list_init(&flows->awaiting[i]);
}

static size_t bucket_of(const struct flow_key *key)
{
    return hash_chain((uintptr_t)key->model + key->kind, key->id) % FLOW_BUCKETS;
}

static size_t lane_bucket_of(const struct flow *flow, const struct share *share)
{
    return hash_chain((uintptr_t)flow, (uintptr_t)share) % LANE_BUCKETS;
}

static struct flow *find_flow(const struct flows *flows, const struct flow_key *key)
{
    LIST_EACH (link, &flows->buckets[bucket_of(key)]) {
        struct flow *flow = CONTAINER_OF(link, struct flow, bucket);
        if (flow_keys_equal(&flow->key, key))
            return flow;
    }
    return NULL;
}

static struct lane *find_lane(const struct flows *flows, const struct flow *flow,
                              const struct share *share)
{
    LIST_EACH (link, &flows->lane_buckets[lane_bucket_of(flow, share)]) {
        struct lane *lane = CONTAINER_OF(link, struct lane, bucket);
        if (lane->flow == flow && lane->share == share)
            return lane;
    }
    return NULL;
}

static struct waiter *first_of(const struct flow *flow)
{
    const struct lane *lane = CONTAINER_OF(heap_at(&flow->lanes, 0), struct lane, node);
    return CONTAINER_OF(heap_at(&lane->waiters, 0), struct waiter, node);
}

struct waiter *flows_first(const struct flows *flows, const struct flow_key *key)
{
    const struct flow *flow = find_flow(flows, key);
    return flow ? first_of(flow) : NULL;
}

struct lane *flows_lane(const struct flows *flows, const struct flow_key *key,
                        const struct share *share)
{
    const struct flow *flow = find_flow(flows, key);
    return flow ? find_lane(flows, flow, share) : NULL;
}

struct lane *flows_longest_lane(const struct flows *flows, const struct flow_key *key)
{
    const struct flow *flow = find_flow(flows, key);
    struct lane *longest = NULL;
    double most = 0;
    for (size_t i = 0; flow && i < heap_count(&flow->lanes); i++) {
        struct lane *lane = CONTAINER_OF(heap_at(&flow->lanes, i), struct lane, node);
        double length = (double)heap_count(&lane->waiters) / lane->share->weight;
        if (length > most) {
            most = length;
            longest = lane;
        }
    }
    return longest;
}

/* Returns whether the flow has gone. */
static bool destroy_flow_if_empty(struct flow *flow)
{
    if (heap_count(&flow->lanes) > 0)
        return false;
    list_remove(&flow->bucket);
    list_remove(&flow->awaiting);
    buffer_free(&flow->lanes.nodes);
    free(flow);
    return true;
}

static void destroy_lane_if_empty(struct lane *lane)
{
    if (heap_count(&lane->waiters) > 0)
        return;
    heap_remove(&lane->flow->lanes, &lane->node);
    list_remove(&lane->bucket);
    list_remove(&lane->sibling);
    buffer_free(&lane->waiters.nodes);
    free(lane);
}

static struct flow *provide_flow(struct flows *flows, const struct flow_key *key)
{
    struct flow *flow = find_flow(flows, key);
    if (flow || !(flow = malloc(sizeof *flow)))
        return flow;
    *flow = (struct flow){*key};
    list_init(&flow->awaiting);
    list_append(&flows->buckets[bucket_of(key)], &flow->bucket);
    return flow;
}

static struct lane *provide_lane(struct flows *flows, struct flow *flow, struct share *share)
{
    struct lane *lane = find_lane(flows, flow, share);
    if (lane || !(lane = malloc(sizeof *lane)))
        return lane;
    *lane = (struct lane){.flow = flow, .share = share};
    if (!heap_add(&flow->lanes, &lane->node, share->service)) {
        free(lane);
        return NULL;
    }
    list_append(&flows->lane_buckets[lane_bucket_of(flow, share)], &lane->bucket);
    list_append(&share->lanes, &lane->sibling);
    return lane;
}

bool flows_join(struct flows *flows, struct waiter *waiter, const struct flow_key *key,
                struct share *share, double turn)
{
    struct flow *flow = provide_flow(flows, key);
    struct lane *lane = flow ? provide_lane(flows, flow, share) : NULL;
    if (lane && heap_add(&lane->waiters, &waiter->node, turn)) {
        waiter->lane = lane;
        return true;
    }
    if (lane)
        destroy_lane_if_empty(lane);
    if (flow)
        destroy_flow_if_empty(flow);
    return false;
}

void flows_await(struct flows *flows, struct waiter *waiter, enum awaited awaited)
{
    struct flow *flow = waiter->lane->flow;
    waiter->awaited = awaited;
    if (waiter != first_of(flow))
        return;

    list_remove(&flow->awaiting);
    struct list *head = &flows->awaiting[awaited];
    struct list *before = head->previous;
    while (before != head &&
           rank_is_before(waiter_rank(waiter),
                          waiter_rank(first_of(CONTAINER_OF(before, struct flow, awaiting)))))
        before = before->previous;
    list_append(before->next, &flow->awaiting);
}

void waiter_wake(struct waiter *waiter)
{
    if (!atomic_exchange(&waiter->is_woken, true))
        waiter->wake(waiter);
}

/* Planned requests each have their own moment, and so are no line. */
static void wake_if_new_first(struct flows *flows, struct flow *flow, const struct waiter *previous)
{
    struct waiter *first = first_of(flow);
    if (first == previous)
        return;
    flows_await(flows, first, first->awaited);
    if (flow->key.hold != HOLD_PLANNED)
        waiter_wake(first);
}

void flows_leave(struct flows *flows, struct waiter *waiter)
{
    struct lane *lane = waiter->lane;
    struct flow *flow = lane->flow;
    const struct waiter *previous = first_of(flow);
    heap_remove(&lane->waiters, &waiter->node);
    waiter->lane = NULL;
    waiter->awaited = AWAITED_NOTHING;

    destroy_lane_if_empty(lane);
    if (!destroy_flow_if_empty(flow))
        wake_if_new_first(flows, flow, previous);
}

void flows_change_turn(struct flows *flows, struct waiter *waiter, double turn)
{
    const struct waiter *previous = first_of(waiter->lane->flow);
    heap_change(&waiter->lane->waiters, &waiter->node, turn);
    wake_if_new_first(flows, waiter->lane->flow, previous);
}

void flows_follow_service(struct flows *flows, struct share *share)
{
    LIST_EACH (link, &share->lanes) {
        struct lane *lane = CONTAINER_OF(link, struct lane, sibling);
        const struct waiter *previous = first_of(lane->flow);
        heap_change(&lane->flow->lanes, &lane->node, share->service);
        wake_if_new_first(flows, lane->flow, previous);
    }
}

void flows_wake(struct flows *flows, enum awaited awaited)
{
    LIST_EACH (link, &flows->awaiting[awaited])
        waiter_wake(first_of(CONTAINER_OF(link, struct flow, awaiting)));
}
