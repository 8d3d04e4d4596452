/*
 * What replicas tell each other, applied to a real history and a real fleet. The input is a series
 * of batches with "\n--\n" between them. Each is also read as a seed and as an entry's id.
 *
 * These must hold. What is read means the same when written and read again. No load is left once
 * the replicas fall silent.
 */
#include "support.h"

#include "base/clock.h"
#include "feeds/lmcache/relay.h"
#include "metrics/metrics.h"
#include "replicas/log_cursor.h"
#include "replicas/receiver.h"
#include "replicas/seed.h"

#include <math.h>
#include <stdlib.h>

#define SEPARATOR SLICE("\n--\n")

/* Inputs could not guess a hash, so the seed has a mark of zero and the target is renamed. */
enum {
    OUR_SEED = 0,
    OUR_REPLICA = 7,
    TARGET_NAME = 1,
};

static bool same_name(struct slice left, struct slice right)
{
    return !left.data == !right.data && slice_equal(left, right);
}

/* What is read can be passed on again, and means the same. */
static bool check_message(void *owner, const msgpack_object *value)
{
    (void)owner;
    struct lmcache_message first;
    if (!lmcache_relay_read(value, &first))
        return false;

    struct buffer written = {0};
    struct unpacked unpacked = {0};
    struct lmcache_message again;
    lmcache_relay_write(&first, &written);
    INVARIANT(lmcache_relay_read(unpack(&unpacked, buffer_slice(&written)), &again));
    INVARIANT(again.kind == first.kind && again.rank == first.rank && again.tier == first.tier);
    INVARIANT(again.count == first.count && again.takes_commands == first.takes_commands);
    INVARIANT(lmcache_is_name(first.instance) && same_name(again.instance, first.instance));
    INVARIANT(same_name(again.ip, first.ip) && same_name(again.peer_url, first.peer_url));
    INVARIANT(same_name(again.sync_id, first.sync_id));

    for (size_t i = 0; i < first.count && first.kind != LMCACHE_OPERATIONS; i++)
        INVARIANT(lmcache_key_at(&again, i) == lmcache_key_at(&first, i));
    for (size_t i = 0; i < first.count && first.kind == LMCACHE_OPERATIONS; i++) {
        struct lmcache_operation one = lmcache_operation_at(&first, i);
        struct lmcache_operation other = lmcache_operation_at(&again, i);
        INVARIANT(one.key == other.key && one.admits == other.admits);
        INVARIANT(one.numbered == other.numbered);

        /* A note has no room for the top bits of a leap. */
        INVARIANT(!one.numbered || (one.sequence ^ other.sequence) << LMCACHE_NOTE_BITS == 0);
    }
    unpacked_free(&unpacked);
    buffer_free(&written);
    return true;
}

static void check_record(struct batch_head head, const struct record *first)
{
    struct batch_writer writer = {0};
    struct buffer written = {0};
    batch_add(&writer, first);
    batch_finish(&writer, head, &written);

    struct batch_reader reader = {0};
    struct record again;
    INVARIANT(!batch_open(&reader, buffer_slice(&written)) && reader.count == 1);
    INVARIANT(memcmp(&reader.head, &head, sizeof head) == 0 && !batch_read(&reader, 0, &again));
    INVARIANT(again.kind == first->kind && again.target == first->target);
    INVARIANT(again.age_ms == first->age_ms && again.process == first->process);
    INVARIANT(again.scope == first->scope && again.branch == first->branch);
    INVARIANT(again.in_flight == first->in_flight && again.prefilling == first->prefilling);
    INVARIANT(again.backlog_tokens == first->backlog_tokens);
    INVARIANT(again.context_tokens == first->context_tokens);

    INVARIANT(again.block_count == first->block_count);
    for (uint32_t i = 0; i < first->block_count; i++) {
        INVARIANT(memcmp(&again.blocks[i], &first->blocks[i], sizeof *again.blocks) == 0);
        INVARIANT(i == 0 || first->blocks[i].fixed_tokens >= first->blocks[i - 1].fixed_tokens);
    }
    batch_reader_free(&reader);
    buffer_free(&writer.records);
    buffer_free(&written);
}

static void check_batch(struct slice bytes)
{
    struct batch_reader reader = {0};
    INVARIANT(!batch_open(&reader, bytes) || reader.count == 0);
    for (size_t i = 0; i < reader.count; i++) {
        struct record record;
        if (!batch_read(&reader, i, &record) && record.kind != RECORD_LMCACHE)
            check_record(reader.head, &record);
    }
    batch_reader_free(&reader);
}

static void check_texts(struct slice text)
{
    struct seed seed = {0};
    struct seed other = {0};
    if (seed_compare(&seed, text) == SEED_ADOPTED) {
        struct seed_text written = seed_write(seed);
        INVARIANT(seed_compare(&other, slice_of(written.text)) == SEED_ADOPTED);
        INVARIANT(other.value == seed.value);
    }

    struct entry_id id;
    struct entry_id again;
    if (entry_id_read(text, &id)) {
        struct entry_id_text written = entry_id_write(id);
        INVARIANT(entry_id_read(slice_of(written.text), &again));
        INVARIANT(!entry_id_precedes(id, again) && !entry_id_precedes(again, id));
    }
}

/* Whatever the others have said, no load is left once they have fallen silent. */
static void check_expiry(struct receiver *receiver, const struct target *target)
{
    peers_settle(&receiver->peers, INFINITY);
    INVARIANT(receiver->peers.count == 0);
    INVARIANT(target->peers.in_flight == 0 && target->peers.prefilling == 0);
    INVARIANT(target->peers.backlog_tokens == 0 && target->peers.context_tokens == 0);
    for (size_t i = 0; i < BRANCH_SLOTS; i++)
        INVARIANT(receiver->peers.branches[i].leases == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Made once, since that takes far longer than an input does. */
    static _Atomic uint64_t seed = OUR_SEED;
    static struct control control = {.key_seed = &seed};
    static struct target_map map;
    static const struct outbox outbox;
    static struct receiver receiver = {
        &map, OUR_REPLICA, {&map}, {&outbox}, .listener = check_message};
    if (!control.fleet) {
        struct problem problem;
        struct url url;
        control.options = fuzz_options();
        control.fleet = fleet_create(4096);
        control.placement = placement_create(control.options);
        INVARIANT(control.fleet && control.placement && target_map_init(&map, &control));
        INVARIANT(url_parse(SLICE("http://127.0.0.1:1"), &url, &problem));
        INVARIANT(fleet_add(control.fleet, &url, &problem));
        control.placement->lease_table.peer_branches = receiver.peers.branches;
        target_map_follow(&map);
    }
    struct shared_target *shared = map.by_name[0];
    *shared = (struct shared_target){shared->target, TARGET_NAME, -INFINITY};
    receiver.is_warm = false;
    receiver.last_written_s = 0;

    for (struct slice rest = {(const char *)data, size}; rest.length > 0;) {
        const char *found = slice_find(rest, SEPARATOR);
        struct slice batch = found ? slice_between(rest.data, found) : rest;
        rest = slice_after(rest, batch.length + (found ? SEPARATOR.length : 0));

        char *copy = exact_copy(batch);
        batch.data = copy;
        check_texts(batch);
        check_batch(batch);
        receiver_take(&receiver, batch, clock_now_s());
        INVARIANT(receiver.peers.count <= PEERS_MAX);
        free(copy);
    }
    check_expiry(&receiver, shared->target);
    metrics_reset();
    return 0;
}
