#include "app/parts.h"

#include "base/log.h"
#include "discovery/bootstrap.h"
#include "discovery/discovery.h"
#include "discovery/dns_fleet.h"
#include "discovery/kubernetes/kubernetes.h"
#include "discovery/registrations.h"
#include "discovery/static_fleet.h"
#include "feeds/events/kv_events.h"
#include "feeds/lmcache/cache_servers.h"
#include "feeds/lmcache/lmcache.h"
#include "monitor/model_probes.h"
#include "monitor/stats_log.h"

/* Started in this order, and stopped in reverse. */
static const struct control_part *const table[] = {
    &static_fleet_part, &model_probes_part,  &expected_models_part, &kubernetes_part,
    &dns_fleet_part,    &registrations_part, &bootstrap_part,       &kv_events_part,
    &lmcache_part,      &cache_servers_part, &stats_log_part,
};
_Static_assert(COUNT_OF(table) <= PARTS_MAX, "struct parts has room for every part");

bool parts_check(const struct options *options, struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        if (table[i]->check && !table[i]->check(options, problem))
            return false;
    }
    return true;
}

bool parts_start(struct parts *parts, const struct control *control, struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        bool is_wanted = table[i]->finds_engines || !control->only_looks;
        if (is_wanted && !table[i]->start(control, &parts->states[i], problem))
            return false;
    }
    return true;
}

static void stop_part(struct parts *parts, size_t position)
{
    if (parts->states[position])
        table[position]->stop(parts->states[position]);
    parts->states[position] = NULL;
}

void parts_stop(struct parts *parts)
{
    for (size_t i = COUNT_OF(table); i-- > 0;)
        stop_part(parts, i);
}

static bool restart_part(struct parts *parts, size_t position, const struct control *control,
                         struct problem *problem)
{
    stop_part(parts, position);
    return table[position]->start(control, &parts->states[position], problem);
}

bool parts_follow(struct parts *parts, const struct control *control,
                  const struct option_changes *changes, struct problem *problem)
{
    memset(parts->has_followed, 0, sizeof parts->has_followed);
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        parts->has_followed[i] =
            !parts->states[i] || option_changes_include(changes, table[i]->restarts_on);
        if (parts->has_followed[i] && !restart_part(parts, i, control, problem))
            return false;
    }
    return true;
}

void parts_revert(struct parts *parts, const struct control *control)
{
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        struct problem problem;
        if (!parts->has_followed[i] || restart_part(parts, i, control, &problem))
            continue;
        stop_part(parts, i);
        log_error("a part did not start again, and waits for the next reload: %s", problem.message);
    }
}
