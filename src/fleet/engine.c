#include "fleet/engine.h"

#include "base/clock.h"
#include "base/log.h"
#include "fleet/state.h"
#include "metrics/metrics.h"

#include <math.h>

uint64_t identity_create(void)
{
    static _Atomic uint64_t last;
    return ++last;
}

struct target *engine_target(struct engine *engine, uint32_t rank)
{
    size_t count = engine->target_count;
    if (!engine->targets[0]->retired || count == 1)
        return engine->targets[0];
    for (size_t i = 1; i < count; i++) {
        if (engine->targets[i]->rank == (int)rank)
            return engine->targets[i];
    }
    return engine->targets[1 + rank % (count - 1)]; /* The caller counts from zero. */
}

uint32_t engine_rank_count(const struct engine *engine)
{
    uint32_t count = 0;
    for (size_t i = 0; i < engine->target_count; i++)
        count += !engine->targets[i]->retired;
    return count;
}

static void renew_identities(struct engine *engine)
{
    engine->renewed_s = clock_now_s();
    for (size_t i = 0; i < engine->target_count; i++)
        engine->targets[i]->identity = identity_create();
}

void engine_restarted(struct engine *engine)
{
    renew_identities(engine);
    engine->cannot_render = 0;
    engine->counts_cached = 0;
    metrics_count(METRIC_ENGINE_RESTARTS, LABELS(engine->url.text));
}

/* Needs the fleet's lock. */
static void change_sleep(struct engine *engine, bool asleep)
{
    if (atomic_exchange(&engine->asleep, asleep) == asleep)
        return;
    log_info("engine %s is %s", engine->url.text, asleep ? "asleep" : "awake");
    fleet_changed(engine->fleet);
    if (asleep)
        engine_restarted(engine);
    else
        engine->returned_s = clock_now_s();
}

void engine_set_asleep(struct engine *engine, bool asleep)
{
    pthread_mutex_lock(&engine->fleet->lock);
    engine->sleep_settings++;
    change_sleep(engine, asleep);
    pthread_mutex_unlock(&engine->fleet->lock);
}

void engine_found_asleep(struct engine *engine, bool asleep, uint64_t sleep_settings)
{
    pthread_mutex_lock(&engine->fleet->lock);
    if (engine->sleep_settings == sleep_settings)
        change_sleep(engine, asleep);
    pthread_mutex_unlock(&engine->fleet->lock);
}

double engine_figure(const struct engine *engine, enum figure figure, double now_s)
{
    return now_s < engine->figures_expire_s ? engine->figures[figure] : NAN;
}

void engine_found_down(struct engine *engine, double since_s)
{
    if (!atomic_exchange(&engine->is_down, true))
        engine->down_s = since_s;
}

void engine_set_roles(struct engine *engine, unsigned roles)
{
    if (atomic_exchange(&engine->roles, roles) != roles)
        fleet_announce_change(engine->fleet);
}

void engine_reached(struct engine *engine)
{
    if (engine->unreachable && atomic_exchange(&engine->unreachable, false)) {
        engine->returned_s = clock_now_s();
        fleet_announce_change(engine->fleet);
    }
}

void engine_not_reached(struct engine *engine, bool refused)
{
    engine_found_down(engine, clock_now_s());
    bool news = !atomic_exchange(&engine->unreachable, true) && engine->healthy;

    /* On every refusal, since the attempt that met it has just been recorded as held. */
    if (refused && news)
        engine_restarted(engine);
    else if (refused)
        renew_identities(engine);
}
