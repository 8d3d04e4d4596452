/* Keeps asking each engine how it is, what it serves and how busy it is. Belongs to one loop. */
#pragma once

#include "config/options.h"
#include "fleet/fleet.h"
#include "http/pool.h"

struct monitor {
    const struct options *options;
    struct http_pool pool;
    struct list watches;
    size_t watch_count;
    unsigned watches_begun;
    struct alarm *look_in;
    double started_s;

    /* Called when every engine has been asked once. */
    void (*settled)(void *owner);
    void *owner;
    size_t first_runs_pending;
    bool has_settled;
    bool was_held;
};

void monitor_init(struct monitor *monitor, struct loop *loop, const struct options *options,
                  void (*settled)(void *owner), void *owner);

/* After a reload. */
void monitor_follow_options(struct monitor *monitor);

/* Does nothing if the engine is watched already. False means out of memory. */
bool monitor_watch(struct monitor *monitor, struct engine *engine);

void monitor_forget(struct monitor *monitor, const struct engine *engine);

/* Asks a watched engine at once for its health, its models and whether it sleeps. */
void monitor_refresh(struct monitor *monitor, const struct engine *engine);

/* Between these two the monitor does not settle, since a source has engines yet to name. */
void monitor_hold(struct monitor *monitor);
void monitor_release(struct monitor *monitor);

/* A hold for which the port waits no longer than it does for the first probes. */
void monitor_hold_briefly(struct monitor *monitor);

/* Tells a caller that has a hold whether the monitor waits for that hold alone. */
bool monitor_has_only_one_hold(const struct monitor *monitor);

void monitor_stop(struct monitor *monitor);
