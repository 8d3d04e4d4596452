#include "app/reconfigure.h"

#include "monitor/monitor.h"

/* A second call undoes the first. */
static void exchange(const struct running *running, struct options *live, struct options *other,
                     struct router *draft, const struct option_changes *changes)
{
    options_exchange(live, other, changes);
    router_exchange_settings(running->router, draft);
    monitor_follow_options(running->control->monitor);
    running->control->policy_needs_feed = router_needs_feed(running->router);
}

/* Deleting the last key is a revocation, and must not let its holder in along with everyone. */
static bool check_stays_guarded(const struct router *router, const struct router *draft,
                                struct problem *problem)
{
    bool was_guarded = router->client_keys.is_required || router->tenants->listing.is_given;
    return !was_guarded || draft->client_keys.is_required || draft->unused_listing.is_given ||
           router->validators ||
           problem_set(problem, "no client key is left, and opening the router to everyone needs "
                                "a restart");
}

bool reconfigure(const struct running *running, struct options *live, struct options *fresh,
                 const struct option_changes *changes, struct problem *problem)
{
    struct router *router = running->router;
    if (router->draining)
        return problem_set(problem, "the router is shutting down");

    struct router draft = {0};
    bool valid = router_read_settings(&draft, fresh, problem) &&
                 check_stays_guarded(router, &draft, problem) && parts_check(fresh, problem);
    if (valid) {
        pthread_rwlock_wrlock(&router->settings_lock);
        workers_pause(running->workers, running->worker_count, running->barrier);

        /* A part can still fail, on a port or a file. No request sees what came before that. */
        exchange(running, live, fresh, &draft, changes);
        valid = parts_follow(running->parts, running->control, changes, problem);
        if (!valid) {
            exchange(running, live, fresh, &draft, changes);
            parts_revert(running->parts, running->control);
        }

        workers_resume(running->barrier);
        pthread_rwlock_unlock(&router->settings_lock);
    }
    router_free_settings(&draft);
    return valid;
}
