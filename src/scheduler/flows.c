#include "scheduler/flows.h"

#include <stdlib.h>

void flows_init(struct flows *flows)
{
    for (size_t i = 0; i < FLOW_BUCKETS; i++)
        list_init(&flows->buckets[i]);
    for (size_t i = 0; i < AWAITED_COUNT; i++)
        list_init(&flows->awaiting[i]);
}

static size_t bucket_of(const struct flow_key *key)
{
    return hash_chain((uintptr_t)key->model + key->kind, key->id) % FLOW_BUCKETS;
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

static struct waiter *first_of(const struct flow *flow)
{
    return CONTAINER_OF(heap_at(&flow->waiters, 0), struct waiter, node);
}

struct waiter *flows_first(const struct flows *flows, const struct flow_key *key)
{
    const struct flow *flow = find_flow(flows, key);
    return flow ? first_of(flow) : NULL;
}

static void destroy_flow(struct flow *flow)
{
    list_remove(&flow->bucket);
    list_remove(&flow->awaiting);
    buffer_free(&flow->waiters.nodes);
    free(flow);
}

bool flows_join(struct flows *flows, struct waiter *waiter, const struct flow_key *key, double turn)
{
    struct flow *flow = find_flow(flows, key);
    if (!flow) {
        flow = malloc(sizeof *flow);
        if (!flow)
            return false;
        *flow = (struct flow){*key};
        list_init(&flow->awaiting);
        list_append(&flows->buckets[bucket_of(key)], &flow->bucket);
    }

    if (heap_add(&flow->waiters, &waiter->node, turn))
        waiter->flow = flow;
    else if (heap_count(&flow->waiters) == 0)
        destroy_flow(flow);
    return waiter->flow != NULL;
}

void flows_await(struct flows *flows, struct waiter *waiter, enum awaited awaited)
{
    struct flow *flow = waiter->flow;
    waiter->awaited = awaited;
    if (waiter != first_of(flow))
        return;

    list_remove(&flow->awaiting);
    struct list *head = &flows->awaiting[awaited];
    struct list *before = head->previous;
    while (before != head &&
           first_of(CONTAINER_OF(before, struct flow, awaiting))->node.key > waiter->node.key)
        before = before->previous;
    list_append(before->next, &flow->awaiting);
}

void waiter_wake(struct waiter *waiter)
{
    if (!atomic_exchange(&waiter->is_woken, true))
        waiter->wake(waiter);
}

void flows_leave(struct flows *flows, struct waiter *waiter)
{
    struct flow *flow = waiter->flow;
    bool was_first = waiter == first_of(flow);
    heap_remove(&flow->waiters, &waiter->node);
    waiter->flow = NULL;
    waiter->awaited = AWAITED_NOTHING;

    if (heap_count(&flow->waiters) == 0) {
        destroy_flow(flow);
    } else if (was_first) {
        flows_await(flows, first_of(flow), first_of(flow)->awaited);
        if (flow->key.kind != FLOW_HOLD)
            waiter_wake(first_of(flow));
    }
}

void flows_wake(struct flows *flows, enum awaited awaited)
{
    LIST_EACH (link, &flows->awaiting[awaited])
        waiter_wake(first_of(CONTAINER_OF(link, struct flow, awaiting)));
}
