#include "app/parts.h"

#include "control/bootstrap.h"
#include "control/cache_servers.h"
#include "control/events/kv_events.h"
#include "control/lmcache/lmcache.h"
#include "control/model_probes.h"
#include "control/registrations.h"
#include "control/static_fleet.h"
#include "control/stats_log.h"

/* Started in this order, and stopped in reverse. */
static const struct control_part *const table[] = {
    &static_fleet_part, &model_probes_part, &registrations_part, &bootstrap_part,
    &kv_events_part,    &lmcache_part,      &cache_servers_part, &stats_log_part,
};
_Static_assert(COUNT_OF(table) <= PARTS_MAX, "struct parts has room for every part");

bool parts_start(struct parts *parts, const struct control *control, struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        if (!table[i]->start(control, &parts->states[i], problem))
            return false;
    }
    return true;
}

void parts_stop(struct parts *parts)
{
    for (size_t i = COUNT_OF(table); i-- > 0;) {
        if (parts->states[i])
            table[i]->stop(parts->states[i]);
    }
}
