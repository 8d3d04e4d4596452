#include "fleet/engine.h"

#include "metrics/metrics.h"

uint64_t identity_create(void)
{
    static _Atomic uint64_t last;
    return ++last;
}

void engine_restarted(struct engine *engine)
{
    engine->target.identity = identity_create();
    engine->cannot_render = 0;
    metrics_count(METRIC_ENGINE_RESTARTS, LABELS(engine->url.text));
}

void engine_reached(struct engine *engine)
{
    if (engine->unreachable)
        engine->unreachable = false;
}

void engine_not_reached(struct engine *engine, bool refused)
{
    bool news = !atomic_exchange(&engine->unreachable, true) && engine->healthy;

    /* On every refusal, since the attempt that met it has just been recorded as held. */
    if (refused && news)
        engine_restarted(engine);
    else if (refused)
        engine->target.identity = identity_create();
}
