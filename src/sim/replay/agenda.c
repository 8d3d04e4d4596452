#include "sim/replay/agenda.h"

struct appointment {
    double due_s;
    uint64_t number;
    struct errand *errand;
};

static bool is_before(const struct appointment *first, const struct appointment *second)
{
    return first->due_s < second->due_s ||
           (first->due_s == second->due_s && first->number < second->number);
}

void agenda_add(struct agenda *agenda, struct errand *errand, double due_s)
{
    struct appointment added = {due_s, agenda->added++, errand};
    BUFFER_PUSH(&agenda->heap, added);
    if (agenda->heap.failed)
        return;

    struct appointment *heap = (void *)agenda->heap.data;
    size_t hole = agenda->heap.length / sizeof *heap - 1;
    for (; hole > 0 && is_before(&added, &heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = added;
}

static struct appointment take_first(struct agenda *agenda)
{
    struct appointment *heap = (void *)agenda->heap.data;
    struct appointment first = heap[0];
    agenda->heap.length -= sizeof *heap;
    size_t count = agenda->heap.length / sizeof *heap;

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

void agenda_run(struct agenda *agenda)
{
    while (agenda->heap.length > 0) {
        struct appointment next = take_first(agenda);
        agenda->now_s = next.due_s;
        next.errand->run(next.errand);
    }
}
