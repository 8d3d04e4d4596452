#include "sim/replay/event_queue.h"

void event_queue_add(struct event_queue *events, struct sim_event *event, double due_s)
{
    heap_remove(&events->heap, &event->node);
    events->failed |= !heap_add(&events->heap, &event->node, due_s);
}

void event_queue_remove(struct event_queue *events, struct sim_event *event)
{
    heap_remove(&events->heap, &event->node);
}

void event_queue_run(struct event_queue *events)
{
    for (struct heap_node *node; (node = heap_at(&events->heap, 0));) {
        struct sim_event *event = CONTAINER_OF(node, struct sim_event, node);
        heap_remove(&events->heap, node);
        events->now_s = node->key;
        event->run(event);
    }
}
