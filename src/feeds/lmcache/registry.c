#include "feeds/lmcache/registry.h"

#include "base/clock.h"
#include "base/log.h"
#include "feeds/lmcache/claims.h"
#include "feeds/lmcache/counters.h"
#include "feeds/lmcache/scheme.h"

#include <stdlib.h>

/* How old an engine's addresses may get while no instance is waiting for them. */
static const double address_lifetime_s = 30;

/* A worker without heartbeats gives its address only once, so it waits long for its engine. */
static const double unclaimed_lifetime_s = 3600;

/* Where the name is, or would go. */
static size_t position_of(const struct lmcache_registry *registry, struct slice name)
{
    size_t low = 0;
    for (size_t high = registry->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (slice_compare(slice_of(registry->instances[middle]->name), name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct lmcache_instance *find_instance(const struct lmcache_registry *registry,
                                              struct slice name)
{
    size_t position = position_of(registry, name);
    if (position == registry->count || !slice_is(name, registry->instances[position]->name))
        return NULL;
    return registry->instances[position];
}

static void claim_engines(struct lmcache_registry *registry)
{
    for (size_t i = 0; i < registry->count; i++)
        lmcache_claim(registry, registry->instances[i]);
}

static void drop_instance(struct lmcache_registry *registry, struct lmcache_instance *instance,
                          const char *cause)
{
    log_info("forgetting LMCache instance %s: %s", instance->name, cause);
    lmcache_count_reset(cause);
    lmcache_claim_give_up(registry, instance);

    size_t position = position_of(registry, slice_of(instance->name));
    registry->count--;
    for (size_t i = position; i < registry->count; i++)
        registry->instances[i] = registry->instances[i + 1];
    lmcache_instance_destroy(instance);
}

/* Instances that no engine has must not keep out those that one does. */
static bool make_room(struct lmcache_registry *registry)
{
    struct lmcache_instance *idlest = NULL;
    for (size_t i = 0; i < registry->count; i++) {
        struct lmcache_instance *instance = registry->instances[i];
        if (!instance->target && (!idlest || instance->heard_s < idlest->heard_s))
            idlest = instance;
    }
    if (idlest)
        drop_instance(registry, idlest, "displaced");
    return idlest != NULL;
}

static struct lmcache_instance *add_instance(struct lmcache_registry *registry, struct slice name)
{
    if (registry->count == LMCACHE_INSTANCES_MAX && !make_room(registry))
        return NULL;
    struct lmcache_instance *instance =
        lmcache_instance_create(registry->control->placement, &registry->scheme, name);
    if (!instance)
        return NULL;
    instance->unreliable = !registry->seeded;

    size_t position = position_of(registry, name);
    for (size_t i = registry->count++; i > position; i--)
        registry->instances[i] = registry->instances[i - 1];
    registry->instances[position] = instance;
    return instance;
}

struct lmcache_store lmcache_registry_find(struct lmcache_registry *registry,
                                           const struct lmcache_message *message)
{
    struct lmcache_store store = {find_instance(registry, message->instance), NULL, message->tier};
    if (store.instance) {
        store.instance->heard_s = clock_now_s();
        lmcache_instance_check(store.instance);
        store.worker = lmcache_worker_find(store.instance, message->rank);
    }
    return store;
}

/* Takes in what a registration or heartbeat says, and says whether the address has changed. */
static bool learn_details(struct lmcache_worker *worker, const struct lmcache_message *message)
{
    if (!message->ip.data)
        return false;
    if (!slice_equal(message->peer_url, slice_of(worker->peer_url))) {
        free(worker->peer_url);
        worker->peer_url = message->peer_url.length ? slice_duplicate(message->peer_url) : NULL;
    }

    struct ip_address before = worker->address;
    worker->address = ip_parse(message->ip);
    return !ip_equal(worker->address, before);
}

struct lmcache_store lmcache_registry_find_or_add(struct lmcache_registry *registry,
                                                  const struct lmcache_message *message)
{
    bool registers = message->kind == LMCACHE_REGISTER;
    struct lmcache_store store = lmcache_registry_find(registry, message);
    bool is_new = !store.worker;

    if (!store.instance) {
        store.instance = add_instance(registry, message->instance);
        if (store.instance && registers) {
            store.instance->registration = ++registry->registrations;
            store.instance->takes_ranks = store.instance->restart_pending = true;
        }
    }
    if (store.instance && is_new)
        store.worker = lmcache_worker_add(store.instance, message->rank, registers);

    if (!store.worker)
        lmcache_count_dropped("too_many_workers", 1);
    else if (learn_details(store.worker, message) || is_new)
        lmcache_claim(registry, store.instance);
    return store;
}

struct lmcache_store lmcache_registry_register(struct lmcache_registry *registry,
                                               const struct lmcache_message *message)
{
    struct lmcache_store known = lmcache_registry_find(registry, message);
    struct engine *former = NULL;

    if (known.instance && (!known.instance->takes_ranks || known.instance->superseded ||
                           (known.worker && known.worker->registered))) {
        former = lmcache_claim_withdraw(known.instance);
        drop_instance(registry, known.instance, "restart");
    } else if (known.worker) {
        /* All that we had of this rank was the last words of the process before. */
        lmcache_worker_remove(known.instance, known.worker);
    }

    struct lmcache_store store = lmcache_registry_find_or_add(registry, message);
    if (former) {
        /* The new process is somewhere else, but the old one has ended all the same. */
        if (!store.instance || store.instance->engine != former)
            engine_restarted(former);
        lmcache_claims_judge(registry, former);
        engine_release(former);
    }
    return store;
}

struct lmcache_store lmcache_registry_heartbeat(struct lmcache_registry *registry,
                                                const struct lmcache_message *message)
{
    /* The instance has outlived its supposed successor, so it starts afresh with a sync. */
    struct lmcache_instance *known = find_instance(registry, message->instance);
    if (known && known->superseded && lmcache_claim_is_vacant(registry, known))
        drop_instance(registry, known, "revived");

    struct lmcache_store store = lmcache_registry_find_or_add(registry, message);
    if (store.worker)
        store.worker->heartbeat_s = clock_now_s();
    return store;
}

void lmcache_registry_deregister(struct lmcache_registry *registry,
                                 const struct lmcache_message *message)
{
    struct lmcache_store store = lmcache_registry_find(registry, message);
    if (!store.worker)
        return;

    /* A process on its way out must not take with it a successor that has started elsewhere. */
    struct ip_address address = store.worker->address;
    if (ip_is_set(address) && !ip_equal(address, ip_parse(message->ip)))
        return;

    /* No engine runs on without one of its ranks, and the others' farewells are often lost. */
    drop_instance(registry, store.instance, "deregistered");
}

/* Says whether the whole instance has expired. */
static bool expire_workers(struct lmcache_instance *instance, double timeout_s)
{
    double now_s = clock_now_s();
    LIST_EACH (link, &instance->workers) {
        struct lmcache_worker *worker = WORKER_AT(link);
        if (worker->heartbeat_s == 0 || now_s - worker->heartbeat_s <= timeout_s)
            continue;
        log_warning("LMCache instance %s has had no heartbeat from worker %llu for %g s",
                    instance->name, (unsigned long long)worker->rank, timeout_s);
        if (instance->worker_count == 1)
            return true;
        lmcache_worker_remove(instance, worker);
        instance->takes_ranks = false;
    }

    if (instance->target || lmcache_instance_has_heartbeat(instance))
        return false;
    bool may_yet_belong = instance->registration != 0 && !instance->superseded;
    return now_s - instance->heard_s > (may_yet_belong ? unclaimed_lifetime_s : timeout_s);
}

static void explain_obstacle(struct lmcache_instance *instance, double grace_s)
{
    /* Its engine may be about to appear. One that is superseded matters only if it lives on. */
    bool is_due = clock_now_s() - instance->created_s >= grace_s;
    if (instance->target || !is_due || instance->obstacle == instance->obstacle_logged ||
        (instance->superseded && clock_now_s() - instance->heard_s > grace_s))
        return;

    struct ip_address address = lmcache_instance_address(instance);
    log_warning("LMCache instance %s (%s) belongs to no engine: %s. Check --lmcache-instance",
                instance->name, ip_is_set(address) ? ip_format(address).text : "no address",
                instance->obstacle);
    instance->obstacle_logged = instance->obstacle;
}

static void sweep(struct lmcache_registry *registry)
{
    const struct options *options = registry->control->options;
    for (size_t i = registry->count; i-- > 0;) {
        struct lmcache_instance *instance = registry->instances[i];
        if (expire_workers(instance, options->lmcache_worker_timeout_s))
            drop_instance(registry, instance, "expired");
        else
            explain_obstacle(instance, options->lmcache_sweep_interval_s);
    }
}

void lmcache_registry_tick(struct lmcache_registry *registry)
{
    double interval_s = registry->control->options->lmcache_sweep_interval_s;
    double address_age_max_s = address_lifetime_s;
    for (size_t i = 0; i < registry->count; i++) {
        struct lmcache_instance *instance = registry->instances[i];
        lmcache_instance_check(instance);
        if (!instance->engine && !instance->superseded)
            address_age_max_s = MIN(interval_s, address_lifetime_s);
    }
    if (lmcache_directory_refresh(registry->directory, address_age_max_s))
        claim_engines(registry);

    if (clock_now_s() >= registry->sweep_due_s) {
        registry->sweep_due_s = clock_now_s() + interval_s;
        sweep(registry);
    }
}

bool lmcache_registry_init(struct lmcache_registry *registry, const struct control *control,
                           struct problem *problem)
{
    registry->control = control;
    registry->directory = lmcache_directory_create(control, problem);
    return registry->directory &&
           lmcache_scheme(control->options, &registry->scheme, &registry->seeded, problem);
}

void lmcache_registry_free(struct lmcache_registry *registry)
{
    for (size_t i = 0; i < registry->count; i++) {
        struct engine *engine = lmcache_claim_withdraw(registry->instances[i]);
        lmcache_instance_destroy(registry->instances[i]);
        if (engine)
            engine_release(engine);
    }
    lmcache_directory_destroy(registry->directory);
}
