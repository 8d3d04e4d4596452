#include "feeds/lmcache/sync.h"

#include "base/clock.h"
#include "feeds/lmcache/counters.h"

#include <stdlib.h>

static void abandon(struct lmcache_sync *sync)
{
    free(sync->id);
    free(sync->received);
    sync->id = NULL;
    sync->received = NULL;
}

static void finish_if_whole(struct lmcache_sync *sync)
{
    if (sync->missing_count > 0)
        return;
    abandon(sync);
    lmcache_count_gaps(true, sync->gaps);
    sync->gaps = 0;
    sync->reason = NULL;
}

static bool has_batch(const struct lmcache_sync *sync, uint64_t batch)
{
    return sync->received[batch / 8] & (1U << batch % 8);
}

void lmcache_sync_free(struct lmcache_sync *sync)
{
    abandon(sync);
    lmcache_count_gaps(false, sync->gaps);
}

void lmcache_sync_need(struct lmcache_sync *sync, const char *reason)
{
    abandon(sync);
    sync->reason = reason;
}

const char *lmcache_sync_ask(struct lmcache_sync *sync, double pause_s)
{
    double now_s = clock_now_s();
    if (!(sync->reason || sync->is_wanted_elsewhere) || now_s < sync->quiet_until_s)
        return NULL;
    sync->quiet_until_s = now_s + pause_s;
    return sync->reason ? sync->reason : "replica_restart";
}

void lmcache_sync_want_elsewhere(struct lmcache_sync *sync)
{
    sync->is_wanted_elsewhere |= clock_now_s() >= sync->quiet_until_s;
}

bool lmcache_sync_start(struct lmcache_sync *sync, struct slice id, uint32_t batch_count)
{
    lmcache_sync_need(sync, "unfinished_sync");
    sync->is_wanted_elsewhere = false;
    sync->id = slice_duplicate(id);
    sync->received = calloc(batch_count / 8 + 1, 1);
    if (!sync->id || !sync->received) {
        abandon(sync);
        return false;
    }
    sync->batch_count = sync->missing_count = batch_count;
    finish_if_whole(sync);
    return true;
}

bool lmcache_sync_is(const struct lmcache_sync *sync, struct slice id)
{
    return sync->id && slice_is(id, sync->id);
}

bool lmcache_sync_take(struct lmcache_sync *sync, struct slice id, uint64_t batch)
{
    if (!lmcache_sync_is(sync, id) || batch >= sync->batch_count || has_batch(sync, batch))
        return false;
    sync->received[batch / 8] |= (uint8_t)(1U << batch % 8);
    sync->missing_count--;
    finish_if_whole(sync);
    return true;
}

void lmcache_sync_list_missing(const struct lmcache_sync *sync, struct buffer *numbers)
{
    for (uint32_t batch = 0; batch < sync->batch_count; batch++) {
        if (!has_batch(sync, batch))
            BUFFER_PUSH(numbers, batch);
    }
}
