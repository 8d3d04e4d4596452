#include "feeds/lmcache/claims.h"

#include "base/log.h"

struct engine *lmcache_claim_withdraw(struct lmcache_instance *instance)
{
    struct engine *engine = instance->engine;
    lmcache_instance_bind(instance, NULL);
    instance->engine = NULL;
    return engine;
}

static void award(struct lmcache_instance *instance)
{
    if (instance->target)
        return;
    if (instance->restart_pending)
        engine_restarted(instance->engine);
    instance->restart_pending = false;
    lmcache_instance_bind(instance, engine_target(instance->engine, 0));
    log_info("LMCache instance %s belongs to engine %s", instance->name,
             instance->engine->url.text);
}

void lmcache_claims_judge(struct lmcache_registry *registry, struct engine *engine)
{
    struct lmcache_instance *latest = NULL;
    bool tied = false;
    for (size_t i = 0; i < registry->count; i++) {
        struct lmcache_instance *instance = registry->instances[i];
        if (instance->engine != engine || (latest && instance->registration < latest->registration))
            continue;
        tied = latest && instance->registration == latest->registration;
        latest = instance;
    }
    if (!latest)
        return;

    for (size_t i = 0; i < registry->count; i++) {
        struct lmcache_instance *instance = registry->instances[i];
        if (instance->engine != engine || (instance == latest && !tied))
            continue;
        instance->obstacle = "another live instance claims the same engine";
        instance->superseded = !tied;
        if (tied)
            lmcache_instance_bind(instance, NULL);
        else
            engine_release(lmcache_claim_withdraw(instance));
    }
    if (!tied)
        award(latest);
}

void lmcache_claim_give_up(struct lmcache_registry *registry, struct lmcache_instance *instance)
{
    struct engine *engine = lmcache_claim_withdraw(instance);
    if (engine) {
        lmcache_claims_judge(registry, engine);
        engine_release(engine);
    }
}

static struct engine *look_up_engine(const struct lmcache_registry *registry,
                                     const struct lmcache_instance *instance, const char **obstacle)
{
    return lmcache_directory_find(registry->directory, instance->name,
                                  lmcache_instance_address(instance), obstacle);
}

void lmcache_claim(struct lmcache_registry *registry, struct lmcache_instance *instance)
{
    if (instance->superseded)
        return;

    const char *obstacle = NULL;
    struct engine *engine = look_up_engine(registry, instance, &obstacle);
    if (!engine)
        instance->obstacle = obstacle;
    if (engine == instance->engine) {
        /* The engine's first target changes when its data-parallel ranks become known. */
        if (engine && instance->target)
            lmcache_instance_bind(instance, engine_target(engine, 0));
        return;
    }

    lmcache_claim_give_up(registry, instance);
    if (engine) {
        instance->engine = engine_retain(engine);
        lmcache_claims_judge(registry, engine);
    }
}

bool lmcache_claim_is_vacant(const struct lmcache_registry *registry,
                             const struct lmcache_instance *instance)
{
    const char *obstacle;
    const struct engine *engine = look_up_engine(registry, instance, &obstacle);
    for (size_t i = 0; engine && i < registry->count; i++) {
        if (registry->instances[i]->engine == engine)
            return false;
    }
    return engine != NULL;
}
