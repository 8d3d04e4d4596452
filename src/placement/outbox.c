#include "placement/outbox.h"

#include "base/clock.h"
#include "metrics/metrics.h"

/* Some thousands of placements: those of an outage, to be told when it ends. */
#define PLACEMENT_BYTES_MAX (4 * MIB)

size_t changes_next(const uint64_t *set, size_t slots, size_t slot)
{
    for (; slot < slots; slot = (slot / 64 + 1) * 64) {
        uint64_t rest = set[slot / 64] >> slot % 64;
        if (rest)
            return slot + (size_t)__builtin_ctzll(rest);
    }
    return slots;
}

void outbox_init(struct outbox *outbox, struct loop *loop, void (*wake)(struct task *wakeup))
{
    *outbox = (struct outbox){.loop = loop, .wakeup.run = wake};
    list_init(&outbox->wakeup.link);
    pthread_mutex_init(&outbox->lock, NULL);
}

void outbox_free(struct outbox *outbox)
{
    loop_withdraw(outbox->loop, &outbox->wakeup);
    buffer_free(&outbox->placements);
}

static void note_change_and_unlock(struct outbox *outbox, const struct lease *lease)
{
    changes_add(outbox->changes.targets, lease->target->slot);
    if (lease->branch)
        changes_add(outbox->changes.branches,
                    (size_t)(lease->branch - lease->lease_table->branches));

    /* Under the lock, so that outbox_take finds the task posted whenever the flag is set. */
    if (!outbox->has_woken)
        loop_post(outbox->loop, &outbox->wakeup);
    outbox->has_woken = true;
    pthread_mutex_unlock(&outbox->lock);
}

void outbox_add_change(struct outbox *outbox, const struct lease *lease)
{
    pthread_mutex_lock(&outbox->lock);
    note_change_and_unlock(outbox, lease);
}

void outbox_add_placement(struct outbox *outbox, const struct lease *lease,
                          const struct routing_key *key, double tokens_per_byte)
{
    struct posted_placement posted = {
        .slot = lease->target->slot,
        .count = key ? key->count : 0,
        .identity = lease->target->identity,
        .scope = key ? key->scope : 0,
        .tokens_per_byte = tokens_per_byte,
        .placed_s = clock_now_s(),
    };
    struct slice blocks = {key ? (const char *)key->blocks : NULL,
                           posted.count * sizeof(struct key_block)};

    pthread_mutex_lock(&outbox->lock);
    struct buffer *placements = &outbox->placements;
    BUFFER_PUSH(placements, posted);
    buffer_append(placements, blocks);
    outbox->placement_count++;
    outbox->placed_count++;
    outbox->placed_s = posted.placed_s;

    /* Starting afresh keeps the latest, which caches are likeliest still to hold. */
    if (placements->failed || placements->length > PLACEMENT_BYTES_MAX) {
        metrics_record(METRIC_SHARED_DROPPED, LABELS("backlog"), (double)outbox->placement_count);
        buffer_clear(placements);
        outbox->placement_count = 0;
    }
    note_change_and_unlock(outbox, lease);
}

void outbox_add_end(struct outbox *outbox, const struct lease *lease)
{
    struct posted_placement posted = {
        .slot = lease->target->slot,
        .placed_s = clock_now_s(),
        .ended_prompt = lease->prompt_hash,
    };
    pthread_mutex_lock(&outbox->lock);
    if (posted.ended_prompt != 0 && outbox->placements.length < PLACEMENT_BYTES_MAX &&
        buffer_reserve(&outbox->placements, sizeof posted))
        BUFFER_PUSH(&outbox->placements, posted);
    note_change_and_unlock(outbox, lease);
}

void outbox_take(struct outbox *outbox, struct buffer *placements, struct changes *changes)
{
    struct buffer spare = *placements;
    buffer_clear(&spare);

    pthread_mutex_lock(&outbox->lock);
    *placements = outbox->placements;
    outbox->placements = spare;
    outbox->placement_count = 0;
    for (size_t i = 0; i < COUNT_OF(changes->targets); i++)
        changes->targets[i] |= outbox->changes.targets[i];
    for (size_t i = 0; i < COUNT_OF(changes->branches); i++)
        changes->branches[i] |= outbox->changes.branches[i];
    outbox->changes = (struct changes){0};
    loop_withdraw(outbox->loop, &outbox->wakeup);
    outbox->has_woken = false;
    pthread_mutex_unlock(&outbox->lock);
}
