/* Live batches that wait, in order, for a replay to catch up with them. */
#pragma once

#include "base/budget.h"
#include "base/list.h"
#include "feeds/events/event.h"

struct kv_backlog {
    struct list batches;
    struct budget *bytes; /* Shared with every other backlog. */
};

struct kv_held_batch {
    struct list link;
    uint64_t sequence;
    size_t length;
    char payload[];
};

#define HELD_BATCH_AT(position) CONTAINER_OF(position, struct kv_held_batch, link)

/* Copies the batch. One that does not fit leaves a gap, which is dealt with in its turn. */
void kv_backlog_add(struct kv_backlog *backlog, const struct kv_batch *batch);

void kv_backlog_drop(struct kv_backlog *backlog, struct kv_held_batch *held);
