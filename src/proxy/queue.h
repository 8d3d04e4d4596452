/*
 * The bounded queue of requests that cannot go yet, shared by all loops. Each waits at a gate, and
 * only the first at a gate may try it, so that no one overtakes.
 */
#pragma once

#include "base/loop.h"

#include <stdatomic.h>

struct queue {
    pthread_mutex_t lock;
    struct list entries; /* In order of turn. */
    _Atomic size_t count;
    size_t capacity;
    _Atomic size_t held; /* By placement, which bounds them. They take no room here. */
};

/* Belongs to its loop's thread. */
struct queue_entry {
    struct list link;
    const void *gate;          /* Any address that names what it waits for. */
    const struct model *model; /* Each model has its own room in the queue, and so has NULL. */
    double turn;               /* Smaller goes first. */

    struct loop *loop;
    struct task call; /* Run when it may be able to go. It must then call queue_answer. */
    bool is_called;
};

void queue_init(struct queue *queue, size_t capacity);

/* False means that the queue is full. */
bool queue_join(struct queue *queue, struct queue_entry *entry);

/* Also calls the first at every gate, since there may be room for more than one. */
void queue_leave(struct queue *queue, struct queue_entry *entry);

/* Whether anyone but `entry`, which may be NULL, is at the gate with an earlier turn. */
bool queue_has_earlier(struct queue *queue, const void *gate, double turn,
                       const struct queue_entry *entry);

/* With a NULL gate, calls the first at each gate, in order of turn, up to 32 gates. */
void queue_call_first(struct queue *queue, const void *gate);
void queue_answer(struct queue *queue, struct queue_entry *entry);
