#include "sim/replay/event_queue.h"

struct due_event {
    double due_s;
    uint64_t number;
    struct sim_event *event;
};

static bool is_before(const struct due_event *first, const struct due_event *second)
{
    return first->due_s < second->due_s ||
           (first->due_s == second->due_s && first->number < second->number);
}

void event_queue_add(struct event_queue *events, struct sim_event *event, double due_s)
{
    struct due_event added = {due_s, events->added++, event};
    BUFFER_PUSH(&events->heap, added);
    if (events->heap.failed)
        return;

    struct due_event *heap = (void *)events->heap.data;
    size_t hole = events->heap.length / sizeof *heap - 1;
    for (; hole > 0 && is_before(&added, &heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = added;
}

static struct due_event take_first(struct event_queue *events)
{
    struct due_event *heap = (void *)events->heap.data;
    struct due_event first = heap[0];
    events->heap.length -= sizeof *heap;
    size_t count = events->heap.length / sizeof *heap;

    size_t hole = 0;
    for (size_t child = 1; child < count; child = 2 * hole + 1) {
        child += child + 1 < count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &heap[count]))
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = heap[count];
    return first;
}

void event_queue_run(struct event_queue *events)
{
    while (events->heap.length > 0) {
        struct due_event next = take_first(events);
        events->now_s = next.due_s;
        next.event->run(next.event);
    }
}
