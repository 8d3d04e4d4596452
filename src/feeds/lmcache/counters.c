#include "feeds/lmcache/counters.h"

#include "metrics/gauge.h"

static const char feed[] = "lmcache";

void lmcache_count_message(void)
{
    metrics_count(METRIC_FEED_MESSAGES, LABELS(feed));
}

void lmcache_count_dropped(const char *cause, size_t count)
{
    metrics_record(METRIC_FEED_DROPPED, LABELS(feed, cause), (double)count);
}

void lmcache_count_gaps(bool repaired, size_t count)
{
    if (count > 0)
        metrics_record(METRIC_FEED_GAPS, LABELS(feed, repaired ? "repaired" : "lost"),
                       (double)count);
}

void lmcache_count_reset(const char *cause)
{
    metrics_count(METRIC_FEED_RESETS, LABELS(feed, cause));
}

void lmcache_count_workers(bool mapped, int64_t change)
{
    static struct gauge with_engine = {METRIC_LMCACHE_WORKERS, {{"mapped"}}};
    static struct gauge without = {METRIC_LMCACHE_WORKERS, {{"unmapped"}}};
    gauge_add(mapped ? &with_engine : &without, change);
}
