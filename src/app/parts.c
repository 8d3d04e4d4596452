#include "app/parts.h"

#include "control/cache_servers.h"
#include "control/static_fleet.h"

/* Started in this order, and stopped in reverse. */
static const struct control_part *const table[] = {
    &static_fleet_part,
    &cache_servers_part,
    NULL,
};

bool parts_start(struct parts *parts, const struct control *control, struct problem *problem)
{
    for (size_t i = 0; table[i]; i++) {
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
