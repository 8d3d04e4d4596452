#include "base/heap.h"

static bool is_before(const struct heap_node *one, const struct heap_node *other)
{
    return one->key < other->key || (one->key == other->key && one->order < other->order);
}

static void put(struct heap *heap, size_t index, struct heap_node *node)
{
    ((struct heap_node **)(void *)heap->nodes.data)[index] = node;
    node->position = index + 1;
}

/* Moves the hole up or down to where the node belongs, and fills the hole with the node. */
static void settle(struct heap *heap, size_t hole, struct heap_node *node)
{
    for (; hole > 0 && is_before(node, heap_at(heap, (hole - 1) / 2)); hole = (hole - 1) / 2)
        put(heap, hole, heap_at(heap, (hole - 1) / 2));

    size_t count = heap_count(heap);
    for (size_t child = 2 * hole + 1; child < count; hole = child, child = 2 * hole + 1) {
        child += child + 1 < count && is_before(heap_at(heap, child + 1), heap_at(heap, child));
        if (!is_before(heap_at(heap, child), node))
            break;
        put(heap, hole, heap_at(heap, child));
    }
    put(heap, hole, node);
}

bool heap_add(struct heap *heap, struct heap_node *node, double key)
{
    size_t count = heap_count(heap);
    buffer_append(&heap->nodes, (struct slice){(const char *)&node, sizeof(struct heap_node *)});
    heap->nodes.failed = false; /* The nodes that were there are intact. */
    if (heap_count(heap) == count)
        return false;
    *node = (struct heap_node){key, heap->added++};
    settle(heap, count, node);
    return true;
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    if (node->position == 0)
        return;
    struct heap_node *last = heap_at(heap, heap_count(heap) - 1);
    heap->nodes.length -= sizeof(struct heap_node *);
    if (last != node)
        settle(heap, node->position - 1, last);
    node->position = 0;
}

void heap_change(struct heap *heap, struct heap_node *node, double key)
{
    node->key = key;
    settle(heap, node->position - 1, node);
}
