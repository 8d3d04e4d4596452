/* An intrusive priority queue. The smallest key comes first, and equal keys in the order added. */
#pragma once

#include "base/buffer.h"

/* Embedded in its owner. All zeros is a node that is in no heap. */
struct heap_node {
    double key;
    uint64_t order;
    size_t position; /* Counted from one. */
};

/* Starts as all zeros. Free `nodes` when done. */
struct heap {
    struct buffer nodes;
    uint64_t added;
};

static inline size_t heap_count(const struct heap *heap)
{
    return heap->nodes.length / sizeof(struct heap_node *);
}

/* The first node is at zero, and the others are in no useful order. NULL past the end. */
static inline struct heap_node *heap_at(const struct heap *heap, size_t index)
{
    return index < heap_count(heap) ? ((struct heap_node **)(void *)heap->nodes.data)[index] : NULL;
}

/* False means out of memory. */
bool heap_add(struct heap *heap, struct heap_node *node, double key);

/* Does nothing if the node is in no heap. */
void heap_remove(struct heap *heap, struct heap_node *node);

/* For a node that is in the heap. It keeps its order among equal keys. */
void heap_change(struct heap *heap, struct heap_node *node, double key);
