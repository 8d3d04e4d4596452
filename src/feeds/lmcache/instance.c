/*
 * A chunk is stored once however many ranks report it. Its 32 bits of state are a row for each tier
 * and a column for each of the first 16 workers:
 *
 *     bits 31 to 16: on disk    bits 15 to 0: in CPU memory
 */
#include "feeds/lmcache/instance.h"

#include "base/clock.h"
#include "feeds/lmcache/counters.h"
#include "placement/feed.h"

#include <stdlib.h>

enum {
    ROW_BITS = 16,
    ROW_MASK = (1 << ROW_BITS) - 1,
};

static uint32_t bit_of(const struct lmcache_store *store)
{
    return store->worker->column << (store->tier * ROW_BITS);
}

static bool is_usable(const struct lmcache_instance *instance, uint32_t state)
{
    return state != 0 && ((state | state >> ROW_BITS) & instance->columns) == instance->columns;
}

static void report_blocks(struct lmcache_instance *instance, size_t blocks)
{
    if (!instance->target)
        return;
    instance->target->feed.blocks += (int64_t)blocks - instance->blocks_reported;
    instance->blocks_reported = (int64_t)blocks;
}

struct revision {
    const struct lmcache_instance *instance;
    uint32_t cleared;
};

static void revise_chunk(struct held_block *chunk, void *context)
{
    const struct revision *revision = context;
    chunk->state &= ~revision->cleared;
    chunk->usable = is_usable(revision->instance, chunk->state);
}

/* Clears these bits in every chunk, and judges it against the workers as they now are. */
static void revise(struct lmcache_instance *instance, uint32_t cleared)
{
    if (block_set_blocks(instance->set) == 0)
        return;
    block_set_revise(instance->set, revise_chunk, &(struct revision){instance, cleared});
    report_blocks(instance, block_set_blocks(instance->set));
}

struct lmcache_instance *lmcache_instance_create(struct placement *placement,
                                                 const struct chain_scheme *scheme,
                                                 struct slice name)
{
    struct lmcache_instance *instance = calloc(1, sizeof *instance + name.length + 1);
    if (instance)
        instance->set = block_set_open(placement->holdings, scheme);
    if (!instance || !instance->set) {
        free(instance);
        return NULL;
    }
    instance->placement = placement;
    instance->created_s = instance->heard_s = clock_now_s();
    list_init(&instance->workers);
    memcpy(instance->name, name.data, name.length);
    return instance;
}

static void free_worker(struct lmcache_instance *instance, struct lmcache_worker *worker)
{
    lmcache_count_workers(instance->target != NULL, -1);
    instance->worker_count--;
    instance->columns &= ~worker->column;
    list_remove(&worker->link);
    lmcache_sync_free(&worker->sync);
    free(worker->peer_url);
    free(worker);
}

void lmcache_instance_destroy(struct lmcache_instance *instance)
{
    lmcache_instance_bind(instance, NULL);
    LIST_EACH (link, &instance->workers)
        free_worker(instance, WORKER_AT(link));
    block_set_close(instance->set);
    free(instance);
}

static void take_identity(struct lmcache_instance *instance)
{
    struct holder holder = instance->target ? target_holder(instance->target) : (struct holder){0};
    instance->identity = holder.identity;
    block_set_bind(instance->set, holder);
}

void lmcache_instance_bind(struct lmcache_instance *instance, struct target *target)
{
    if (target == instance->target)
        return;

    lmcache_count_workers(instance->target != NULL, -(int64_t)instance->worker_count);
    report_blocks(instance, 0);
    if (instance->target)
        feed_lost(instance->target);

    instance->target = target;
    instance->was_healthy = false;
    take_identity(instance);
    lmcache_instance_publish(instance);
    lmcache_count_workers(target != NULL, (int64_t)instance->worker_count);
}

static void forget_chunks(struct lmcache_instance *instance, const char *cause)
{
    /* An engine that is starting changes identity on every probe, with nothing yet to forget. */
    if (block_set_blocks(instance->set) == 0)
        return;

    block_set_clear(instance->set);
    LIST_EACH (link, &instance->workers)
        lmcache_sync_need(&WORKER_AT(link)->sync, cause);
    feed_lost(instance->target);
    report_blocks(instance, 0);
    lmcache_count_reset(cause);
}

void lmcache_instance_check(struct lmcache_instance *instance)
{
    if (!instance->target)
        return;

    if (instance->identity != instance->target->identity) {
        forget_chunks(instance, "identity");
        take_identity(instance);
    }

    /* Without heartbeats, the engine's health is the only sign of the workers' lives. */
    bool healthy = instance->target->engine->healthy;
    if (instance->was_healthy && !healthy && !lmcache_instance_has_heartbeat(instance))
        forget_chunks(instance, "unhealthy");
    instance->was_healthy = healthy;
}

void lmcache_instance_publish(struct lmcache_instance *instance)
{
    if (!instance->target)
        return;

    bool complete = !instance->unreliable;
    LIST_EACH (link, &instance->workers)
        complete &= !WORKER_AT(link)->sync.reason;
    feed_heard(instance->placement, instance->target, complete, clock_now_s());
    report_blocks(instance, block_set_blocks(instance->set));
}

struct ip_address lmcache_instance_address(const struct lmcache_instance *instance)
{
    LIST_EACH (link, &instance->workers) {
        if (ip_is_set(WORKER_AT(link)->address))
            return WORKER_AT(link)->address;
    }
    return (struct ip_address){0};
}

bool lmcache_instance_has_heartbeat(const struct lmcache_instance *instance)
{
    LIST_EACH (link, &instance->workers) {
        if (WORKER_AT(link)->heartbeat_s > 0)
            return true;
    }
    return false;
}

struct lmcache_worker *lmcache_worker_find(const struct lmcache_instance *instance, uint64_t rank)
{
    LIST_EACH (link, &instance->workers) {
        if (WORKER_AT(link)->rank == rank)
            return WORKER_AT(link);
    }
    return NULL;
}

struct lmcache_worker *lmcache_worker_add(struct lmcache_instance *instance, uint64_t rank,
                                          bool registered)
{
    struct lmcache_worker *worker =
        instance->worker_count < LMCACHE_WORKERS_MAX ? malloc(sizeof *worker) : NULL;
    if (!worker)
        return NULL;

    uint32_t lowest_free = ~instance->columns & (instance->columns + 1);
    *worker = (struct lmcache_worker){
        .rank = rank,
        .column = lowest_free & ROW_MASK,
        .registered = registered,
        .sequences = {{.known = registered}, {.known = registered}},
    };
    if (!registered && worker->column)
        lmcache_sync_need(&worker->sync, "controller_restart");

    struct list *position = instance->workers.next;
    while (position != &instance->workers && WORKER_AT(position)->rank < rank)
        position = position->next;
    list_append(position, &worker->link);
    instance->worker_count++;
    instance->columns |= worker->column;
    lmcache_count_workers(instance->target != NULL, 1);

    if (worker->column)
        revise(instance, 0);
    return worker;
}

void lmcache_worker_remove(struct lmcache_instance *instance, struct lmcache_worker *worker)
{
    uint32_t column = worker->column;
    free_worker(instance, worker);
    if (column)
        revise(instance, column | column << ROW_BITS);
}

static void follow_sequence(const struct lmcache_store *store, uint64_t number)
{
    struct lmcache_worker *worker = store->worker;
    struct lmcache_sequence *sequence = &worker->sequences[store->tier];
    if (sequence->known && number != sequence->next) {
        /* Only a new process counts from the start again, so what came before was not its own. */
        if (number == 0)
            lmcache_store_empty(store);

        /* A sync covers only CPU memory. */
        if (store->tier == LMCACHE_CPU)
            lmcache_sync_need(&worker->sync, "sequence_gap");
        if (store->tier == LMCACHE_CPU && worker->takes_commands)
            worker->sync.gaps++;
        else
            lmcache_count_gaps(false, 1);
    }
    *sequence = (struct lmcache_sequence){.known = true, .next = number + 1};
}

void lmcache_store_apply(const struct lmcache_store *store, struct lmcache_operation operation)
{
    struct lmcache_instance *instance = store->instance;
    if (!store->worker->column)
        return;
    if (operation.numbered)
        follow_sequence(store, operation.sequence);

    struct held_block chunk;
    if (!block_set_get(instance->set, operation.key, &chunk))
        chunk = (struct held_block){.handle = operation.key, .key = operation.key};
    if (operation.admits == ((chunk.state & bit_of(store)) != 0))
        return;

    chunk.state ^= bit_of(store);
    chunk.usable = is_usable(instance, chunk.state);
    if (!block_set_put(instance->set, &chunk)) {
        instance->unreliable = true;
        lmcache_count_dropped("no_memory", 1);
    }
}

void lmcache_store_empty(const struct lmcache_store *store)
{
    revise(store->instance, bit_of(store));
}

bool lmcache_store_holds(const struct lmcache_store *store, uint64_t key)
{
    struct held_block chunk;
    if (!block_set_get(store->instance->set, key, &chunk))
        return false;
    uint32_t columns = store->worker->column ? store->worker->column : store->instance->columns;
    return (chunk.state >> (store->tier * ROW_BITS) & columns) == columns;
}
