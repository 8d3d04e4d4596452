#include "discovery/roster.h"

#include "monitor/monitor.h"

struct engine *roster_join(const struct control *control, const struct url *url,
                           enum engine_source source, struct problem *problem)
{
    struct engine *engine = fleet_add(control->fleet, url, problem);
    if (!engine)
        return NULL;

    engine->sources |= 1U << source;
    if (monitor_watch(control->monitor, engine))
        return engine;
    roster_leave(control, engine, source);
    problem_set(problem, "out of memory");
    return NULL;
}

void roster_leave(const struct control *control, struct engine *engine, enum engine_source source)
{
    engine->sources &= ~(1U << source);
    if (engine->sources != 0)
        return;
    monitor_forget(control->monitor, engine);
    fleet_remove(engine);
}

void roster_keep_only(const struct control *control, enum engine_source source, roster_test *keeps,
                      const void *context)
{
    struct fleet_view *view = fleet_view(control->fleet);
    for (size_t i = 0; view && i < view->engine_count; i++) {
        struct engine *engine = view->engines[i];
        if (engine->sources >> source & 1 && !(keeps && keeps(context, engine)))
            roster_leave(control, engine, source);
    }
    fleet_view_release(view);
}
