#include "placement/quarantine.h"

/* An engine that goes down this soon after failing a request is taken to have died of it. */
static const double death_delay_s = 20;

/* Long enough for a client's own retries, and short enough to bring a conversation home again. */
static const double avoidance_s = 10;

struct precedent quarantine_recall(struct lease_table *lease_table, uint64_t fingerprint,
                                   double now_s)
{
    struct precedent precedent = {0};
    if (!failure_log_may_have(&lease_table->failures, fingerprint))
        return precedent;

    pthread_mutex_lock(&lease_table->lock);
    const struct failures *earlier = failure_log_find(&lease_table->failures, fingerprint, now_s);
    for (uint32_t i = 0; earlier && i < earlier->count; i++) {
        const struct failure *failure = &earlier->items[i];
        if (now_s > failure->ended_s + avoidance_s)
            continue;
        if (failure->was_suspect &&
            (failure->verdict == VERDICT_REFUSED || failure->verdict == VERDICT_ERROR))
            precedent.doubted_s = MAX(precedent.doubted_s, failure->doubted_s);
        if (!verdict_is_breakdown(failure->verdict))
            continue;
        precedent.avoided[precedent.avoided_count++] = failure->engine_id;
        precedent.may_be_fatal |= failure->aftermath != AFTERMATH_HARMLESS;
    }
    pthread_mutex_unlock(&lease_table->lock);
    return precedent;
}

void quarantine_avoid_engine(const struct lease *lease, double now_s)
{
    if (lease->fingerprint == 0)
        return;

    struct failure failure = {
        .slot = lease->target->slot,
        .joined = lease->target->joined,
        .engine_id = engine_id(lease->target->engine),
        .verdict = VERDICT_STALLED,
        .aftermath = AFTERMATH_HARMLESS,
        .sent_s = lease->granted_s,
        .ended_s = now_s,
    };
    pthread_mutex_lock(&lease->lease_table->lock);
    failure_log_add(&lease->lease_table->failures, lease->fingerprint, &failure);
    pthread_mutex_unlock(&lease->lease_table->lock);
}

/* Settles the aftermath if the fleet shows it. Returns the engine, if it is still there. */
static struct engine *follow_up(struct failure *failure, const struct fleet_view *view,
                                double now_s)
{
    struct target *target = pool_find(&view->everyone, failure->slot);
    struct engine *engine = target && target->joined == failure->joined ? target->engine : NULL;
    if (failure->aftermath != AFTERMATH_UNKNOWN)
        return engine;

    double latest_s = failure->ended_s + death_delay_s;
    double down_s = engine ? engine->down_s : now_s;
    if (down_s >= failure->sent_s && down_s <= latest_s)
        failure->aftermath = AFTERMATH_FATAL;
    else if (now_s > latest_s || !engine || !engine->healthy || engine->unreachable)
        failure->aftermath = AFTERMATH_HARMLESS;
    return engine;
}

/* Whether some engine has shown that it can take the request's prompt and live. */
static bool has_harmless_prompt(const struct failures *earlier)
{
    for (uint32_t i = 0; i < earlier->count; i++) {
        if (earlier->items[i].was_under_way)
            return true;
    }
    return false;
}

static struct quarantine_check review(struct failures *earlier, const struct fleet_view *view,
                                      double now_s)
{
    struct quarantine_check check = {0};
    uint32_t deaths = 0;
    double previous_s = 0;
    for (uint32_t i = 0; i < earlier->count; i++) {
        struct failure *failure = &earlier->items[i];
        if (!failure->had_output && has_harmless_prompt(earlier))
            failure->aftermath = AFTERMATH_HARMLESS;
        struct engine *engine = follow_up(failure, view, now_s);

        /* Copies of a request that were lost at one moment met one event, whatever its cause. */
        if (failure->aftermath == AFTERMATH_HARMLESS || failure->sent_s < previous_s)
            continue;
        previous_s = failure->ended_s;
        if (failure->aftermath == AFTERMATH_FATAL)
            deaths++;
        else
            check.doubtful[check.doubtful_count++] = engine;
        if (failure->aftermath == AFTERMATH_UNKNOWN && failure->verdict == VERDICT_LOST)
            check.delay_s = MAX(failure->ended_s + ENGINE_DYING_S - now_s, 0);
    }

    check.is_quarantined = deaths >= ENGINES_KILLED_MAX;
    if (check.is_quarantined || deaths + check.doubtful_count < ENGINES_KILLED_MAX)
        check.doubtful_count = 0;
    return check;
}

struct quarantine_check quarantine_check(struct lease_table *lease_table,
                                         const struct fleet_view *view, uint64_t fingerprint,
                                         double now_s)
{
    if (!failure_log_may_have(&lease_table->failures, fingerprint))
        return (struct quarantine_check){0};

    pthread_mutex_lock(&lease_table->lock);
    struct failures *earlier = failure_log_find(&lease_table->failures, fingerprint, now_s);
    struct quarantine_check check =
        earlier ? review(earlier, view, now_s) : (struct quarantine_check){0};
    pthread_mutex_unlock(&lease_table->lock);
    return check;
}

void quarantine_learn(struct lease_table *lease_table, uint64_t fingerprint,
                      const struct engine *engine, bool is_alive, double now_s)
{
    pthread_mutex_lock(&lease_table->lock);
    struct failures *earlier = failure_log_find(&lease_table->failures, fingerprint, now_s);
    for (uint32_t i = 0; earlier && i < earlier->count; i++) {
        struct failure *failure = &earlier->items[i];
        if (failure->engine_id == engine_id(engine) && failure->aftermath == AFTERMATH_UNKNOWN)
            failure->aftermath = is_alive ? AFTERMATH_HARMLESS : AFTERMATH_FATAL;
    }
    pthread_mutex_unlock(&lease_table->lock);
}
