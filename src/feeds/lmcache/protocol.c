#include "feeds/lmcache/protocol.h"

#include "base/log.h"
#include "feeds/lmcache/counters.h"
#include "feeds/lmcache/relay.h"
#include "feeds/lmcache/reply.h"

enum {
    PEER_CHUNKS_MAX = 16384 /* A longer run is reported as this long. */
};

void lmcache_write_authority(struct buffer *out, struct slice host, uint16_t port)
{
    bool needs_brackets = slice_find(host, SLICE(":")) && !slice_starts_with(host, "[");
    buffer_printf(out, needs_brackets ? "[%.*s]:%u" : "%.*s:%u", SLICE_PRINT(host), port);
}

static void publish(const struct lmcache_store *store)
{
    if (store->worker)
        lmcache_instance_publish(store->instance);
}

static void on_register(struct lmcache_controller *controller,
                        const struct lmcache_message *message, struct buffer *reply)
{
    struct lmcache_store store = lmcache_registry_register(&controller->registry, message);
    publish(&store);
    if (!reply)
        return;

    /* Even if there was no room: a worker registers only once, but its heartbeats try again. */
    struct buffer url = {0};
    if (controller->heartbeat_host.length > 0) {
        lmcache_write_authority(&url, controller->heartbeat_host, controller->heartbeat_port);
    } else {
        struct ip_address ours = ip_facing(ip_parse(message->ip));
        if (ip_is_set(ours))
            lmcache_write_authority(&url, slice_of(ip_format(ours).text),
                                    controller->heartbeat_port);
    }
    lmcache_reply_registered(reply, buffer_slice(&url));
    buffer_free(&url);
}

static const char *reason_to_sync(const struct lmcache_store *store, const struct options *options)
{
    /* While its engine refuses connections, each probe would void the sync again. */
    const struct lmcache_instance *instance = store->instance;
    if (instance->superseded || (instance->engine && instance->engine->unreachable))
        return NULL;
    return lmcache_sync_ask(&store->worker->sync, options->lmcache_worker_timeout_s);
}

static void on_heartbeat(struct lmcache_registry *registry, const struct lmcache_message *message,
                         struct buffer *reply)
{
    struct lmcache_store store = lmcache_registry_heartbeat(registry, message);
    publish(&store);

    const char *reason = NULL;
    if (store.worker && message->takes_commands) {
        store.worker->takes_commands = true;
        reason = reason_to_sync(&store, registry->control->options);
    }
    if (reason)
        log_info("asking worker %llu of LMCache instance %s for a full sync: %s",
                 (unsigned long long)message->rank, store.instance->name, reason);

    if (reply) {
        lmcache_reply_heartbeat(reply, reason);
    } else if (reason && store.worker->sync.reason) {
        struct lmcache_message wish = {LMCACHE_SYNC_WANTED, message->instance, message->rank};
        lmcache_mirror_pass_on(registry->control, &wish);
    }
}

static void on_sync_wanted(struct lmcache_registry *registry, const struct lmcache_message *message)
{
    struct lmcache_worker *worker = lmcache_registry_find(registry, message).worker;
    if (worker)
        lmcache_sync_want_elsewhere(&worker->sync);
}

static void on_operations(struct lmcache_registry *registry, const struct lmcache_message *message)
{
    if (message->tier == LMCACHE_TIER_COUNT) {
        lmcache_count_dropped("unknown_tier", 1);
        return;
    }
    struct lmcache_store store = lmcache_registry_find_or_add(registry, message);
    for (size_t i = 0; store.worker && i < message->count; i++)
        lmcache_store_apply(&store, lmcache_operation_at(message, i));
    publish(&store);
}

/* Returns why it is refused, or NULL. */
static const char *start_sync(struct lmcache_registry *registry,
                              const struct lmcache_message *message)
{
    if (message->tier != LMCACHE_CPU)
        return "only CPU memory can be synced";
    if (message->batch > LMCACHE_SYNC_BATCHES_MAX)
        return "too many batches";

    struct lmcache_store store = lmcache_registry_find_or_add(registry, message);
    if (!store.worker ||
        !lmcache_sync_start(&store.worker->sync, message->sync_id, (uint32_t)message->batch))
        return "no room";
    lmcache_store_empty(&store);
    publish(&store);
    return NULL;
}

static void on_sync_start(struct lmcache_registry *registry, const struct lmcache_message *message,
                          struct buffer *reply)
{
    const char *refusal = start_sync(registry, message);
    if (reply)
        lmcache_reply_sync_started(reply, message->sync_id, refusal);
}

static void on_sync_batch(void *owner, const struct lmcache_message *message)
{
    struct lmcache_controller *controller = owner;
    struct lmcache_store store = lmcache_registry_find(&controller->registry, message);
    bool has_started = store.worker && lmcache_sync_is(&store.worker->sync, message->sync_id);
    if (!has_started &&
        lmcache_mirror_keep(controller->registry.control, &controller->early, message))
        return;
    if (!store.worker ||
        !lmcache_sync_take(&store.worker->sync, message->sync_id, message->batch)) {
        lmcache_count_dropped("stale_sync", 1);
        return;
    }

    store.tier = LMCACHE_CPU;
    for (size_t i = 0; i < message->count; i++) {
        struct lmcache_operation admission = {.key = lmcache_key_at(message, i), .admits = true};
        lmcache_store_apply(&store, admission);
    }
    publish(&store);
}

/* A sync that we have finished, abandoned or never seen lacks nothing, which frees its worker. */
static void answer_sync_status(struct lmcache_registry *registry,
                               const struct lmcache_message *message, struct buffer *reply)
{
    const struct lmcache_worker *worker = lmcache_registry_find(registry, message).worker;
    struct buffer missing = {0};
    double progress = 1;
    if (worker && lmcache_sync_is(&worker->sync, message->sync_id)) {
        lmcache_sync_list_missing(&worker->sync, &missing);
        progress -= (double)worker->sync.missing_count / worker->sync.batch_count;
    }
    lmcache_reply_sync_status(reply, message->sync_id, (const void *)missing.data,
                              missing.length / sizeof(uint32_t), progress);
    buffer_free(&missing);
}

static size_t count_leading_chunks(const struct lmcache_store *store,
                                   const struct lmcache_message *message)
{
    size_t count = 0;
    while (count < MIN(message->count, PEER_CHUNKS_MAX) &&
           lmcache_store_holds(store, lmcache_key_at(message, count)))
        count++;
    return count;
}

/* Only a worker of the asker's rank holds the same part of each chunk. */
static void answer_peer_lookup(struct lmcache_registry *registry,
                               const struct lmcache_message *message, struct buffer *reply)
{
    struct lmcache_peer best = {0};
    for (size_t i = 0; i < registry->count; i++) {
        struct lmcache_instance *instance = registry->instances[i];
        struct lmcache_store store = {instance, lmcache_worker_find(instance, message->rank)};
        if (!store.worker || !store.worker->peer_url || instance->superseded ||
            slice_is(message->instance, instance->name))
            continue;

        lmcache_instance_check(instance);
        for (; store.tier < LMCACHE_TIER_COUNT; store.tier++) {
            size_t chunks = count_leading_chunks(&store, message);
            if (chunks > best.chunks)
                best = (struct lmcache_peer){instance->name, lmcache_tier_name(store.tier), chunks,
                                             store.worker->peer_url};
        }
    }
    lmcache_reply_peer(reply, &best);
}

static void dispatch(struct lmcache_controller *controller, const struct lmcache_message *message,
                     struct buffer *reply)
{
    struct lmcache_registry *registry = &controller->registry;
    switch (message->kind) {
    case LMCACHE_REGISTER:
        on_register(controller, message, reply);
        break;
    case LMCACHE_HEARTBEAT:
        on_heartbeat(registry, message, reply);
        break;
    case LMCACHE_DEREGISTER:
        lmcache_registry_deregister(registry, message);
        break;
    case LMCACHE_OPERATIONS:
        on_operations(registry, message);
        break;
    case LMCACHE_SYNC_START:
        on_sync_start(registry, message, reply);
        lmcache_mirror_release(&controller->early, on_sync_batch, controller);
        break;
    case LMCACHE_SYNC_BATCH:
        on_sync_batch(controller, message);
        break;
    case LMCACHE_SYNC_WANTED:
        on_sync_wanted(registry, message);
        break;
    case LMCACHE_SYNC_STATUS:
        if (reply)
            answer_sync_status(registry, message, reply);
        break;
    case LMCACHE_PEER_LOOKUP:
        if (reply)
            answer_peer_lookup(registry, message, reply);
        break;
    case LMCACHE_SYNC_END: /* The batches themselves tell us when a sync is whole. */
    case LMCACHE_UNKNOWN:
        break;
    }
}

static void refuse(struct lmcache_controller *controller, enum lmcache_kind kind, const char *field,
                   struct buffer *reply)
{
    lmcache_count_dropped("malformed", 1);
    LOG_AT(
        controller->warned_of_malformed ? LOG_DEBUG : LOG_WARNING,
        "dropped an LMCache message with no usable '%s'; kvroute_feed_dropped_total counts these",
        field);
    controller->warned_of_malformed = true;

    /* The asker has no other way to carry on. */
    if (reply && kind == LMCACHE_PEER_LOOKUP)
        lmcache_reply_peer(reply, &(struct lmcache_peer){0});
}

void lmcache_receive(struct lmcache_controller *controller, struct slice bytes,
                     struct buffer *reply)
{
    size_t length_before = reply ? reply->length : 0;
    struct unpacked unpacked = {0};
    struct lmcache_message message;

    const char *fault = lmcache_read(unpack(&unpacked, bytes), &message);
    message.takes_commands = reply != NULL;
    if (fault) {
        refuse(controller, message.kind, fault, reply);
    } else {
        lmcache_mirror_pass_on(controller->registry.control, &message);
        dispatch(controller, &message, reply);
    }
    if (reply && reply->length == length_before)
        lmcache_reply_error(reply, fault ? "malformed or unknown message" : "not a request");

    unpacked_free(&unpacked);
    lmcache_count_message();
}

bool lmcache_receive_relayed(void *controller, const msgpack_object *value)
{
    struct lmcache_message message;
    if (!lmcache_relay_read(value, &message))
        return false;
    dispatch(controller, &message, NULL);
    return true;
}
