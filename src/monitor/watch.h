/*
 * The monitor's work on one engine. Private to this folder. Probes and scrapes run apart, so that
 * a metrics page that hangs says nothing about health.
 */
#pragma once

#include "http/fetch.h"
#include "monitor/engine_stats.h"
#include "monitor/monitor.h"

/* A request that is made again after each pause. */
struct cycle {
    struct watch *watch;
    struct alarm *alarm;
    struct http_fetch *fetch;
    unsigned turn; /* Decides when in each interval the cycle runs. */
    bool has_run;
    bool is_urgent; /* The next run is due at once. It clears this. */
};

struct watch {
    struct list link;
    struct monitor *monitor;
    struct engine *engine;

    struct cycle probe;
    bool was_well;           /* At the last probe, so the next is a whole interval away. */
    int64_t contrary_probes; /* Consecutive probes that contradict the present verdict. */
    double probed_s;         /* When the latest probe was sent. */
    bool was_ever_healthy;
    bool has_listed;
    uint64_t listed_identity;
    unsigned probes_since_listing;
    enum engine_make listed_make;  /* As its model cards say. */
    enum engine_make scraped_make; /* As its metrics say. */
    bool reverses_order;           /* It was started with --schedule-low-priority-values-first. */

    struct cycle scrape;
    struct process_stats process;
    uint64_t process_identity;
    uint32_t in_flight_before_scrape[RANKS_MAX + 1];
    uint64_t sleep_settings_before_scrape;
    bool has_page; /* The last scrape was answered. */

    /* The processes, by identity, that have been asked for these once and for all. */
    uint64_t lacks_sleep_route;
    uint64_t gave_slots;
    uint64_t gave_order;
};

/* Gives the engine the ranks that the options say, or else that `stats` does. */
void ranks_set(struct watch *watch, const struct engine_stats *stats);

/* These take in what a page says of one target's cache: its sizes, and its counts of hits. */
void tiers_state(const struct watch *watch, struct target *target, const struct cache_stats *stats);
void tiers_compare_hits(struct target *target, const struct cache_stats *stats);

/* Each is called by its cycle's alarm, with the watch. */
void probe_run(void *owner);
void scrape_run(void *owner);

/* Given the monitor. Hastens the probes of engines that requests have since found unreachable. */
void probe_look_in(void *owner);

/* Even a refusal is an answer, and asking again would bring the same. */
static inline bool fetch_was_answered(const struct http_fetched *result)
{
    return result->status != 0 && result->status < 500;
}

/* Asks the engine for `path`. `done` is given the watch, and must clear `cycle->fetch`. */
void cycle_fetch(struct cycle *cycle, const char *path, double timeout_s, http_fetch_done *done);

/* The time until its next turn, which is about one interval. */
double cycle_wait_s(const struct cycle *cycle, double interval_s);

void cycle_rest(struct cycle *cycle, double pause_s);
void cycle_hasten(struct cycle *cycle);

static inline void watch_settle_make(const struct watch *watch)
{
    watch->engine->make = watch->listed_make ? watch->listed_make : watch->scraped_make;
}
