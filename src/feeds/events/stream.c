/*
 * A publisher numbers its batches from zero, and may keep the latest for replay. It has no epoch,
 * no heartbeat and no snapshot. So a stream applies batches strictly in order, and:
 *
 * - joins by replaying from zero, and repairs a gap by replaying from there. Live batches wait.
 * - empties the inventory if a gap cannot be filled, since removals may have been in it.
 * - takes a lost connection, or a number that is used twice, for a restart.
 */
#include "feeds/events/stream.h"

#include "base/clock.h"
#include "base/log.h"
#include "feeds/events/backlog.h"
#include "feeds/events/inventory.h"
#include "feeds/events/replay.h"
#include "metrics/metrics.h"
#include "placement/feed.h"

#include <stdlib.h>

/* A whole replay holds up the engine's live events, so it is not asked for more often than this. */
static const double join_pause_s = 1;

struct kv_stream {
    struct kv_stream_plan plan;
    struct target *target;
    struct inventory inventory;
    size_t counted_blocks; /* Our share of the target's count. */
    uint32_t reported_block_tokens;
    bool linked;
    bool heard;

    uint64_t next;      /* The sequence number to apply next. */
    uint64_t last_live; /* The highest that has come live. */
    double newest_s;    /* The latest time on any batch applied. */

    bool must_join;
    double join_after_s;
    bool gap_open;
    bool warned_of_replay;
    struct kv_replay *replay;
    uint64_t replay_from;
    struct kv_backlog backlog;

    char replay_endpoint[];
};

static void admit(struct kv_stream *stream, const struct kv_batch *batch, bool may_replay);
static bool start_replay(struct kv_stream *stream);

static void count_blocks(struct kv_stream *stream)
{
    size_t blocks = inventory_blocks(&stream->inventory);
    stream->target->feed.blocks += (int64_t)blocks - (int64_t)stream->counted_blocks;
    stream->counted_blocks = blocks;
}

static void announce(struct kv_stream *stream)
{
    stream->heard = true;
    stream->target->feed.hides_prompts = inventory_is_blind(&stream->inventory);
    stream->target->feed.hides_adapters = !stream->inventory.has_named_adapter;
    feed_heard(stream->plan.control->placement, stream->target,
               stream->inventory.complete && !stream->replay, clock_now_s());
    count_blocks(stream);
}

static void count_reset(const char *cause)
{
    metrics_count(METRIC_FEED_RESETS, LABELS(kv_events_label, cause));
}

static void stop_replay(struct kv_stream *stream)
{
    kv_replay_close(stream->replay);
    stream->replay = NULL;
}

static void forget(struct kv_stream *stream)
{
    stop_replay(stream);
    LIST_EACH (link, &stream->backlog.batches)
        kv_backlog_drop(&stream->backlog, HELD_BATCH_AT(link));
    inventory_clear(&stream->inventory);
    stream->inventory.has_named_adapter = false;
    if (stream->heard) {
        feed_lost(stream->target);
        stream->target->feed.hides_prompts = stream->target->feed.hides_adapters = false;
    }
    count_blocks(stream);

    stream->heard = stream->gap_open = false;
    stream->next = stream->last_live = 0;
    stream->newest_s = 0;
    stream->must_join = stream->replay_endpoint[0] != '\0';
}

void kv_stream_rebind(struct kv_stream *stream)
{
    inventory_bind(&stream->inventory, target_holder(stream->target));
}

/* The target itself changes when the engine's ranks become known. */
static void follow_identity(struct kv_stream *stream)
{
    struct target *target = engine_target(stream->plan.engine, stream->plan.rank);
    if (target->identity == stream->inventory.holder.identity)
        return;
    if (stream->next > 0)
        count_reset("identity");

    /*
     * A sleeper is the same process with an empty cache. It may not say so until its next step,
     * and a replay before that would bring back all that it held.
     */
    if (stream->plan.engine->asleep && target == stream->target && !stream->replay) {
        inventory_clear(&stream->inventory);
        count_blocks(stream);
    } else {
        forget(stream);
    }
    stream->target = target;
    kv_stream_rebind(stream);
}

static void restart(struct kv_stream *stream, const char *cause)
{
    log_info("KV events of %s, rank %u: forgetting its blocks after a %s",
             stream->plan.engine->url.text, stream->plan.rank, cause);
    forget(stream);
    engine_restarted(stream->plan.engine);
    kv_stream_rebind(stream);
    count_reset(cause);
}

/* A batch that comes twice has the same time. One with a later time is from another process. */
static bool reuses_number(const struct kv_stream *stream, const struct kv_batch *batch)
{
    return batch->sequence < stream->next && batch->time_s > stream->newest_s;
}

static void check_block_size(struct kv_stream *stream)
{
    int64_t expected = stream->plan.control->options->event_block_tokens;
    uint32_t actual = inventory_block_tokens(&stream->inventory);
    if (!expected || !actual || actual == expected || actual == stream->reported_block_tokens)
        return;

    stream->reported_block_tokens = actual;
    const char *url = stream->plan.engine->url.text;
    log_warning("%s has blocks of %u tokens, not the %lld of --kv-event-block-size; using %u", url,
                actual, (long long)expected, actual);
    metrics_count(METRIC_FEED_BLOCK_SIZE_MISMATCHES, LABELS(url));
}

static void apply(struct kv_stream *stream, const struct kv_batch *batch)
{
    if (batch->sequence > stream->next) {
        /* To join late is not to lose anything: nothing is held that could be out of date. */
        if (stream->next > 0) {
            inventory_clear(&stream->inventory);
            metrics_count(METRIC_FEED_GAPS, LABELS(kv_events_label, "lost"));
            count_reset("gap");
        }
        stream->gap_open = false;
        stream->inventory.complete = false;
    }
    stream->next = batch->sequence + 1;
    stream->newest_s = MAX(batch->time_s, stream->newest_s);

    bool is_news = !stream->replay || stream->gap_open;
    if (inventory_apply(&stream->inventory, batch) && is_news) {
        stream->plan.cleared(stream->plan.owner);
        count_reset("cleared");
    }
    check_block_size(stream);
    announce(stream);
}

/* Applies what waited, up to any gap that calls for another replay. */
static void release_held(struct kv_stream *stream, bool may_replay)
{
    LIST_EACH (link, &stream->backlog.batches) {
        struct kv_held_batch *held = HELD_BATCH_AT(link);
        if (held->sequence > stream->next && may_replay && start_replay(stream))
            return;

        struct kv_batch batch;
        kv_batch_read(&batch, held->sequence, (struct slice){held->payload, held->length});
        admit(stream, &batch, false);
        kv_batch_free(&batch);
        kv_backlog_drop(&stream->backlog, held);
    }
}

static void on_replay_ended(void *owner, bool whole)
{
    struct kv_stream *stream = owner;
    stop_replay(stream);

    /* Every further attempt needs progress, so that a replay that cannot help is not repeated. */
    bool progressed = stream->next > stream->replay_from;
    if (!whole && progressed && start_replay(stream))
        return;
    if (!whole && !stream->warned_of_replay) {
        stream->warned_of_replay = true;
        log_warning("no replay of KV events from %s at %s; check the engine's replay_endpoint",
                    stream->plan.engine->url.text, stream->replay_endpoint);
    }

    release_held(stream, progressed);
    if (stream->replay)
        return;
    if (stream->gap_open && stream->next > stream->last_live)
        metrics_count(METRIC_FEED_GAPS, LABELS(kv_events_label, "repaired"));
    stream->gap_open = false;
    if (whole)
        announce(stream);
}

static void on_replayed(void *owner, const struct kv_batch *batch)
{
    struct kv_stream *stream = owner;
    if (reuses_number(stream, batch)) {
        restart(stream, "restart");
    } else if (batch->sequence > stream->next && stream->next > stream->replay_from) {
        /* The engine still has the missing ones, but its socket dropped them. */
        on_replay_ended(stream, false);
    } else if (batch->sequence >= stream->next) {
        apply(stream, batch);
    }
}

static bool start_replay(struct kv_stream *stream)
{
    struct kv_replay_plan plan = {
        .loop = stream->plan.control->loop,
        .endpoint = stream->replay_endpoint,

        /* One that we have, to show whether the gap hides a restart. */
        .first = stream->next > 0 ? stream->next - 1 : 0,
        .replayed = on_replayed,
        .ended = on_replay_ended,
        .owner = stream,
    };
    stream->replay_from = stream->next;
    stream->replay = plan.endpoint[0] ? kv_replay_open(&plan) : NULL;
    return stream->replay != NULL;
}

static void admit(struct kv_stream *stream, const struct kv_batch *batch, bool may_replay)
{
    if (batch->sequence > stream->next && may_replay && start_replay(stream)) {
        stream->gap_open = stream->next > 0;
        kv_backlog_add(&stream->backlog, batch);
    } else if (batch->sequence >= stream->next) {
        apply(stream, batch);
    }
}

/* While an engine refuses connections, every probe changes its identity and would undo a join. */
static void join_if_due(struct kv_stream *stream)
{
    if (!stream->must_join || !stream->linked || stream->plan.engine->unreachable ||
        clock_now_s() < stream->join_after_s)
        return;
    stream->must_join = false;
    stream->join_after_s = clock_now_s() + join_pause_s;
    if (!start_replay(stream))
        release_held(stream, false);
}

void kv_stream_receive(struct kv_stream *stream, const struct kv_batch *batch)
{
    follow_identity(stream);
    if (batch->sequence < stream->last_live || reuses_number(stream, batch))
        restart(stream, "restart");
    stream->last_live = batch->sequence;
    stream->linked = true;

    if (batch->sequence == 0)
        stream->must_join = false;
    join_if_due(stream);
    if (stream->must_join || stream->replay)
        kv_backlog_add(&stream->backlog, batch);
    else
        admit(stream, batch, true);
}

void kv_stream_link(struct kv_stream *stream, bool connected)
{
    follow_identity(stream);
    stream->linked = connected;
    if (connected)
        join_if_due(stream);
    else if (stream->heard)
        restart(stream, "disconnect");
    else
        forget(stream);
}

void kv_stream_tend(struct kv_stream *stream)
{
    follow_identity(stream);
    join_if_due(stream);
    inventory_age(&stream->inventory, clock_now_s());
    count_blocks(stream);
}

struct kv_stream *kv_stream_open(const struct kv_stream_plan *plan)
{
    size_t endpoint_bytes = strlen(plan->replay_endpoint) + 1;
    struct kv_stream *stream = calloc(1, sizeof *stream + endpoint_bytes);
    if (!stream)
        return NULL;

    stream->plan = *plan;
    stream->plan.replay_endpoint =
        memcpy(stream->replay_endpoint, plan->replay_endpoint, endpoint_bytes);
    stream->target = engine_target(plan->engine, plan->rank);
    stream->inventory = (struct inventory){
        .holdings = plan->control->placement->holdings,
        .seed = plan->control->hash_seed,
        .lifetime_s = plan->control->options->event_lifetime_s,
        .aged_s = clock_now_s(),
    };
    stream->backlog.bytes = plan->held_bytes;
    list_init(&stream->backlog.batches);
    forget(stream);
    kv_stream_rebind(stream);
    return stream;
}

void kv_stream_close(struct kv_stream *stream)
{
    if (stream)
        forget(stream);
    free(stream);
}
