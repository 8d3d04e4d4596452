/*
 * A placement is credited only to the process that it was sent to. Three things void it:
 *
 *   - a restart that we noticed ourselves, after the placement's time;
 *   - another replica's word of a restart or, in the log from before our start, of an arrival;
 *   - in that part of the log, a start time that is not the engine's present one or, for an engine
 *     that gives none, a silence in which no replica was there to notice a restart.
 */
#include "replicas/receiver.h"

#include "base/clock.h"
#include "metrics/metrics.h"
#include "placement/correction.h"
#include "placement/feed.h"
#include "placement/peer_load.h"
#include "replicas/seed.h"

/* Replicas that notice a restart within this time of each other have seen the same one. */
static const double same_restart_s = 5;

/* In multiples of --shared-state-timeout. No engine restarts in less. */
static const double unwatched_timeouts = 5;

/* One batch, as it is being applied. */
struct delivery {
    struct receiver *receiver;
    struct peer *peer;    /* NULL if the batch is too old to say anything of load. */
    const char *mismatch; /* Why its hashes mean nothing here, or NULL. */
    double written_s;
};

static double alive_since_s(const struct receiver *receiver)
{
    return clock_now_s() - receiver->map->control->options->store_timeout_s;
}

/* Only the history: feeds see restarts for themselves, and a new identity would empty them. */
static void void_history(const struct receiver *receiver, struct shared_target *shared,
                         double before_s)
{
    if (before_s <= shared->void_before_s)
        return;
    shared->void_before_s = before_s;
    shared->target->restart_stamp = history_clock(receiver->map->control->placement->history) + 1;
}

static void take_restart(const struct receiver *receiver, struct shared_target *shared,
                         double noticed_s)
{
    double renewed_s = shared->target->engine->renewed_s;
    if (renewed_s == 0 || renewed_s < noticed_s - same_restart_s)
        void_history(receiver, shared, noticed_s);
}

static void look_for_silence(const struct receiver *receiver, double written_s)
{
    const struct target_map *map = receiver->map;
    double silence_s = written_s - receiver->last_written_s;
    if (receiver->last_written_s == 0 ||
        silence_s < unwatched_timeouts * map->control->options->store_timeout_s)
        return;
    for (size_t i = 0; i < map->count; i++) {
        if (shared_target_process(map->by_name[i]) == 0)
            void_history(receiver, map->by_name[i], receiver->last_written_s);
    }
}

static bool is_other_process(const struct shared_target *shared, uint64_t process)
{
    uint32_t present = shared_target_process(shared);
    return present != 0 && process != present;
}

static void note_use(struct receiver *receiver, struct target *target, const struct record *record,
                     double placed_s)
{
    struct lease_table *lease_table = &receiver->map->control->placement->lease_table;
    double now_s = clock_now_s();
    peer_note_placement(lease_table, target, now_s);

    if (record->block_count > 0)
        lanes_hear(&receiver->lanes, record->blocks[record->block_count - 1].fixed_tokens, placed_s,
                   now_s);
}

static const char *take_placement(const struct delivery *delivery, struct shared_target *shared,
                                  const struct record *record, double placed_s)
{
    struct receiver *receiver = delivery->receiver;
    struct placement *placement = receiver->map->control->placement;
    struct target *target = shared->target;
    if (placed_s >= alive_since_s(receiver))
        note_use(receiver, target, record, placed_s);

    /* The identity is read first, so that a restart from here on voids the record. */
    struct holder holder = target_holder(target);
    if (shared_target_has_lost(shared, placed_s) ||
        (!receiver->is_warm && is_other_process(shared, record->process)))
        return "restarted";
    if (delivery->mismatch && record->block_count > 0)
        return delivery->mismatch;

    struct routing_key key = {.blocks = (struct key_block *)record->blocks,
                              .count = record->block_count,
                              .scope = record->scope};
    shared->stamps[shared->stamp_count++ % PEER_STAMPS_MAX] = history_clock(placement->history) + 1;
    struct history_receipt receipt = record_prompt(placement->history, &key, target, holder, 0);
    if (delivery->peer && key.count > 0)
        open_uses_add(peers_open_uses(&receiver->peers, delivery->peer, shared), placement->history,
                      key.blocks[key.count - 1].hash, &receipt, placed_s);
    else
        history_end_use(placement->history, &receipt, placed_s);
    if (receiver->is_warm)
        metrics_record(METRIC_SHARED_DELAY_SECONDS, NO_LABELS, MAX(clock_now_s() - placed_s, 0));
    return NULL;
}

static const char *take_news_of_target(const struct delivery *delivery, const struct record *record)
{
    struct receiver *receiver = delivery->receiver;
    struct shared_target *shared = target_map_find(receiver->map, record->target);
    if (!shared)
        return "unknown_engine";

    double happened_s = delivery->written_s - (double)record->age_ms / 1000;
    if (record->kind == RECORD_PLACEMENT)
        return take_placement(delivery, shared, record, happened_s);
    if (record->kind == RECORD_LOAD)
        peers_take_load(&receiver->peers, delivery->peer, shared, record);
    else if (record->kind == RECORD_END)
        open_uses_end(peers_open_uses(&receiver->peers, delivery->peer, shared),
                      receiver->map->control->placement->history, record->prompt, happened_s);
    else if (record->kind == RECORD_RESTART || !receiver->is_warm)
        take_restart(receiver, shared, happened_s);
    return NULL;
}

/* Returns why it was dropped, or NULL. */
static const char *take_record(const struct delivery *delivery, const struct record *record)
{
    struct receiver *receiver = delivery->receiver;
    switch (record->kind) {
    case RECORD_BRANCH:
        peers_take_branch(&receiver->peers, delivery->peer, record);
        return NULL;
    case RECORD_LINE:
        peers_take_line(&receiver->peers, delivery->peer, record);
        return NULL;
    case RECORD_CENSUS:
        peers_take_census(&receiver->peers, delivery->peer);
        return NULL;
    case RECORD_FAREWELL:
        peers_take_farewell(delivery->peer);
        return NULL;
    case RECORD_LMCACHE:
        return receiver->listener(receiver->listener_owner, record->message) ? NULL : "unreadable";
    default:
        return take_news_of_target(delivery, record);
    }
}

static bool is_of_use(const struct delivery *delivery, enum record_kind kind)
{
    /* A part of a worker's past would give a false picture, so a new replica asks for a sync. */
    if (kind == RECORD_LMCACHE)
        return delivery->receiver->is_warm && delivery->receiver->listener;
    return delivery->peer || kind == RECORD_PLACEMENT || kind == RECORD_RESTART ||
           kind == RECORD_ARRIVAL;
}

static void take_records(struct receiver *receiver, double written_s)
{
    struct batch_reader *reader = &receiver->reader;
    struct delivery delivery = {receiver, .written_s = written_s};
    if (reader->head.key_scheme != KEY_SCHEME_VERSION)
        delivery.mismatch = "other_key_scheme";
    else if (reader->head.seed_mark != seed_mark(*receiver->map->control->key_seed))
        delivery.mismatch = "other_seed";

    if (written_s >= alive_since_s(receiver)) {
        delivery.peer =
            peers_hear(&receiver->peers, reader->head.replica, MIN(written_s, clock_now_s()));
        if (!delivery.peer)
            metrics_count(METRIC_SHARED_DROPPED, LABELS("too_many_replicas"));
    }

    for (size_t i = 0; i < reader->count; i++) {
        struct record record;
        const char *fault = batch_read(reader, i, &record);
        if (!fault && !is_of_use(&delivery, record.kind))
            continue;
        if (!fault)
            fault = take_record(&delivery, &record);
        if (fault)
            metrics_count(METRIC_SHARED_DROPPED, LABELS(fault));
        else
            metrics_count(METRIC_SHARED_RECORDS, LABELS("received", record_kind_name(record.kind)));
    }
}

void receiver_take(struct receiver *receiver, struct slice batch, double written_s)
{
    target_map_follow(receiver->map);
    if (!receiver->is_warm)
        look_for_silence(receiver, written_s);
    receiver->last_written_s = written_s;

    const char *fault = batch_open(&receiver->reader, batch);
    if (fault)
        metrics_count(METRIC_SHARED_DROPPED, LABELS(fault));
    else if (receiver->reader.head.replica == receiver->replica)
        receiver->is_warm = true;
    else
        take_records(receiver, written_s);

    if (receiver->is_warm) {
        peers_discount_new(&receiver->peers);
        receiver_expire(receiver);
        if (lanes_follow_load(receiver->map))
            receiver_deal_lanes(receiver);
    }
}

void receiver_expire(struct receiver *receiver)
{
    peers_settle(&receiver->peers, alive_since_s(receiver));
}

void receiver_deal_lanes(struct receiver *receiver)
{
    lanes_deal(&receiver->lanes, receiver->map,
               peers_count_before(&receiver->peers, receiver->replica), receiver->peers.count + 1,
               clock_now_s());
}

void receiver_free(struct receiver *receiver)
{
    peers_free(&receiver->peers);
    batch_reader_free(&receiver->reader);
}
