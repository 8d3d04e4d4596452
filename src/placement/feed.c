#include "placement/feed.h"

#include "placement/survey.h"

/* News of a prefill can trail its first token, and other news can arrive in between. */
static const double grace_s = 0.5;

uint64_t feed_supersedes(const struct feed_state *feed, double now_s)
{
    if (!feed->live)
        return 0;
    return now_s - feed->heard_s > grace_s ? feed->latest_stamp : feed->settled_stamp;
}

/* The first stamp of which the feed cannot have told yet. Needs the lock. */
static uint64_t first_untold_stamp(const struct placement *placement, const struct load *load)
{
    if (list_is_empty(&load->prefills))
        return history_clock(placement->history) + 1;
    return CONTAINER_OF(load->prefills.next, struct lease, prefill)->stamp;
}

void feed_heard(struct placement *placement, struct target *target, bool complete, double now_s)
{
    struct feed_state *feed = &target->feed;

    pthread_mutex_lock(&placement->lease_table.lock);
    uint64_t stamp = first_untold_stamp(placement, &target->load);
    if (target->peers.prefilling > 0)
        stamp = MIN(stamp, target->peers.prefill_stamp);

    /* A feed that is never silent for long settles by checkpoints instead. */
    feed->settled_stamp = feed_supersedes(feed, now_s);
    if (now_s - feed->checkpoint_s > grace_s) {
        feed->settled_stamp = MAX(feed->settled_stamp, feed->checkpoint_stamp);
        feed->checkpoint_stamp = stamp;
        feed->checkpoint_s = now_s;
    }
    feed->latest_stamp = stamp;
    if (!complete)
        feed->settled_stamp = feed->latest_stamp = feed->checkpoint_stamp = 0;

    feed->heard_s = now_s;
    feed->live = true;
    pthread_mutex_unlock(&placement->lease_table.lock);
}

void feed_lost(struct target *target)
{
    target->feed.live = false;
}
