/* What is due on a virtual clock, soonest first. Things due together come in the order added. */
#pragma once

#include "base/heap.h"

/* Embedded in its owner. */
struct sim_event {
    void (*run)(struct sim_event *event);
    struct heap_node node;
};

/* Starts as all zeros. If memory runs out, `failed` is set and events are lost. */
struct event_queue {
    struct heap heap;
    bool failed;
    double now_s;
};

/* An event that is already due at some time is moved to this one. */
void event_queue_add(struct event_queue *events, struct sim_event *event, double due_s);

void event_queue_remove(struct event_queue *events, struct sim_event *event);

static inline bool event_queue_is_empty(const struct event_queue *events)
{
    return events->heap.nodes.length == 0;
}

/* Moves the clock from event to event, until none is left. */
void event_queue_run(struct event_queue *events);
