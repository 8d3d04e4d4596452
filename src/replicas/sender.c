#include "replicas/sender.h"

#include "base/clock.h"
#include "metrics/metrics.h"
#include "placement/peer_load.h"
#include "replicas/seed.h"

/* Placements stop being added to a batch at this size, and LMCache's messages at twice it. */
#define BATCH_BYTES (64 * KIB)

#define MESSAGE_BYTES_MAX (8 * MIB)

void sender_free(struct sender *sender)
{
    outbox_free(&sender->outbox);
    buffer_free(&sender->placements);
    buffer_free(&sender->messages);
    buffer_free(&sender->writer.records);
    buffer_free(&sender->batch);
}

static const void *take(struct slice *rest, size_t length)
{
    const char *start = rest->data;
    *rest = slice_after(*rest, length);
    return start;
}

static void add(struct sender *sender, const struct record *record)
{
    batch_add(&sender->writer, record);
    metrics_count(METRIC_SHARED_RECORDS, LABELS("sent", record_kind_name(record->kind)));
}

static uint64_t age_ms(double then_s, double now_s)
{
    return (uint64_t)(MAX(now_s - then_s, 0) * 1000);
}

/* An arrival or a restart voids earlier records, so it is sent before the target's placements. */
static void tell_of_process(struct sender *sender, struct shared_target *shared, double now_s)
{
    if (shared->arrived_s > 0)
        add(sender,
            &(struct record){RECORD_ARRIVAL, shared->name, age_ms(shared->arrived_s, now_s)});
    shared->arrived_s = 0;

    /* What a starting replica takes for a restart, such as in a feed's replay, is old news. */
    double renewed_s = shared->target->engine->renewed_s;
    if (renewed_s > shared->restart_told_s && sender->map->has_started)
        add(sender, &(struct record){RECORD_RESTART, shared->name, age_ms(renewed_s, now_s)});
    shared->restart_told_s = renewed_s;
}

static void tell_of_placements(struct sender *sender, double now_s)
{
    while (sender->untold.length > 0 && sender->writer.records.length < BATCH_BYTES) {
        const struct posted_placement *posted = take(&sender->untold, sizeof *posted);
        const struct key_block *blocks = take(&sender->untold, posted->count * sizeof *blocks);
        struct shared_target *shared = &sender->map->entries[posted->slot];
        if (posted->ended_prompt != 0) {
            if (shared->target)
                add(sender,
                    &(struct record){RECORD_END, shared->name, age_ms(posted->placed_s, now_s),
                                     .prompt = posted->ended_prompt});
            continue;
        }
        if (!shared->target || shared->target->identity != posted->identity) {
            metrics_count(METRIC_SHARED_DROPPED, LABELS("restarted"));
            continue;
        }

        tell_of_process(sender, shared, now_s);
        add(sender, &(struct record){
                        .kind = RECORD_PLACEMENT,
                        .target = shared->name,
                        .age_ms = age_ms(posted->placed_s, now_s),
                        .process = shared_target_process(shared),
                        .scope = posted->scope,
                        .blocks = blocks,
                        .block_count = posted->count,
                        .tokens_per_byte = posted->tokens_per_byte,
                    });
    }
}

static void tell_of_load(struct sender *sender, struct shared_target *shared, double now_s)
{
    struct lease_table *lease_table = &sender->map->control->placement->lease_table;
    struct peer_load ours = peer_load_of_ours(lease_table, shared->target, now_s);

    const struct peer_load *told = &shared->load_told;
    if (ours.in_flight == told->in_flight && ours.prefilling == told->prefilling &&
        ours.backlog_tokens == told->backlog_tokens && ours.context_tokens == told->context_tokens)
        return;
    shared->load_told = ours;
    add(sender, &(struct record){
                    .kind = RECORD_LOAD,
                    .target = shared->name,
                    .in_flight = ours.in_flight,
                    .prefilling = ours.prefilling,
                    .backlog_tokens = ours.backlog_tokens,
                    .context_tokens = ours.context_tokens,
                });
}

static void tell_of_branch(struct sender *sender, size_t slot)
{
    struct lease_table *lease_table = &sender->map->control->placement->lease_table;
    struct branch ours = peer_branch_of_ours(lease_table, slot);

    struct branch *told = &sender->branches_told[slot];
    if (ours.leases == told->leases && (ours.leases == 0 || ours.hash == told->hash))
        return;
    *told = ours;
    add(sender, &(struct record){RECORD_BRANCH, .branch = ours.hash, .in_flight = ours.leases});
}

/* A census empties every line, so it is followed by those that are not empty. */
static void tell_of_lines(struct sender *sender)
{
    const struct fleet_view *view = sender->map->view;
    for (size_t i = 0; view && i <= view->pool_count; i++) {
        struct model *model = fleet_view_pool(view, i)->model;
        uint32_t held = model->traffic.held[HOLD_CACHE];
        if (held != (sender->owes_census ? 0 : model->traffic.cache_line_told))
            add(sender, &(struct record){RECORD_LINE, .model = model->name_hash, .held = held});
        model->traffic.cache_line_told = held;
    }
}

/* Forgets what has been told, so that all that is not idle is told again. */
static void begin_census(struct sender *sender)
{
    add(sender, &(struct record){RECORD_CENSUS});
    for (size_t i = 0; i < sender->map->count; i++) {
        struct shared_target *shared = sender->map->by_name[i];
        if (shared->load_told.in_flight > 0)
            changes_add(sender->changes.targets, shared->target->slot);
        shared->load_told = (struct peer_load){0};
    }
    for (size_t slot = 0; slot < BRANCH_SLOTS; slot++) {
        if (sender->branches_told[slot].leases > 0) {
            changes_add(sender->changes.branches, slot);
            sender->branches_told[slot].leases = 0;
        }
    }
}

static void review(struct sender *sender, double now_s)
{
    for (size_t i = 0; i < sender->map->count; i++) {
        struct shared_target *shared = sender->map->by_name[i];
        tell_of_process(sender, shared, now_s);
        if (shared->load_told.backlog_tokens > 0)
            changes_add(sender->changes.targets, shared->target->slot);
    }
}

void sender_retell_restarts(struct sender *sender, double since_s)
{
    for (size_t i = 0; i < sender->map->count; i++) {
        struct shared_target *shared = sender->map->by_name[i];
        if (shared->restart_told_s >= since_s)
            shared->restart_told_s = 0;
    }
}

void sender_add_message(struct sender *sender, struct slice message)
{
    /* The others see a gap in the worker's sequence, and have it send everything again. */
    if (sender->messages.length + message.length > MESSAGE_BYTES_MAX ||
        !buffer_push_slice(&sender->messages, message))
        metrics_count(METRIC_SHARED_DROPPED, LABELS("backlog"));
}

void sender_drop_messages(struct sender *sender)
{
    for (struct slice rest = buffer_slice(&sender->messages); rest.length > 0;
         buffer_next_slice(&rest))
        metrics_count(METRIC_SHARED_DROPPED, LABELS("backlog"));
    buffer_free(&sender->messages);
}

static void tell_of_messages(struct sender *sender)
{
    struct slice rest = buffer_slice(&sender->messages);
    while (rest.length > 0 && sender->writer.records.length < 2 * BATCH_BYTES)
        add(sender, &(struct record){RECORD_LMCACHE, .packed_message = buffer_next_slice(&rest)});
    buffer_consume(&sender->messages, sender->messages.length - rest.length);
}

struct slice sender_next_batch(struct sender *sender)
{
    if (sender->untold.length == 0) {
        outbox_take(&sender->outbox, &sender->placements, &sender->changes);
        sender->untold = buffer_slice(&sender->placements);
    }
    target_map_follow(sender->map);

    double now_s = clock_now_s();
    if (sender->owes_review)
        review(sender, now_s);
    tell_of_placements(sender, now_s);
    tell_of_messages(sender);

    if (sender->owes_census)
        begin_census(sender);
    CHANGES_EACH (slot, sender->changes.targets) {
        if (sender->map->entries[slot].target)
            tell_of_load(sender, &sender->map->entries[slot], now_s);
    }
    CHANGES_EACH (slot, sender->changes.branches)
        tell_of_branch(sender, slot);
    tell_of_lines(sender);
    if (sender->owes_farewell)
        add(sender, &(struct record){RECORD_FAREWELL});

    sender->changes = (struct changes){0};
    sender->owes_census = sender->owes_review = false;
    if (sender->writer.count == 0)
        return NO_SLICE;

    struct batch_head head = {KEY_SCHEME_VERSION, sender->replica,
                              seed_mark(*sender->map->control->key_seed)};
    batch_finish(&sender->writer, head, &sender->batch);
    return sender->batch.failed ? NO_SLICE : buffer_slice(&sender->batch);
}
