#include "feeds/events/backlog.h"

#include "base/invariant.h"

#include <stdlib.h>

void kv_backlog_add(struct kv_backlog *backlog, const struct kv_batch *batch)
{
    size_t bytes = sizeof(struct kv_held_batch) + batch->payload.length;
    INVARIANT(bytes > 0);
    if (!budget_take(backlog->bytes, bytes)) {
        kv_events_count_dropped("backlog", 1);
        return;
    }
    struct kv_held_batch *held = malloc(bytes);
    if (!held) {
        budget_return(backlog->bytes, bytes);
        return;
    }
    *held = (struct kv_held_batch){.sequence = batch->sequence, .length = batch->payload.length};
    memcpy(held->payload, batch->payload.data, held->length);
    list_append(&backlog->batches, &held->link);
}

void kv_backlog_drop(struct kv_backlog *backlog, struct kv_held_batch *held)
{
    list_remove(&held->link);
    budget_return(backlog->bytes, sizeof *held + held->length);
    free(held);
}
