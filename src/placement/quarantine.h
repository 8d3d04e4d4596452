/*
 * What a request's earlier failures mean for its next attempt. The request avoids the engines that
 * have just failed it. If two engines went down as soon as they had it, it gets no third.
 */
#pragma once

#include "fleet/view.h"
#include "placement/lease.h"

enum {
    ENGINES_KILLED_MAX = 2
};

/* All zeros for a request that has not failed lately. */
struct precedent {
    uint32_t avoided_count;
    uint64_t avoided[FAILURES_KEPT_MAX]; /* By engine_id. */

    /* The request may have brought an engine down, and so is kept apart from others like it. */
    bool may_be_fatal;

    /*
     * A suspect has turned the request down, and came into doubt at this time. An engine that has
     * served nothing since then may be broken in the same way, so its answer would prove nothing.
     */
    double doubted_s;
};

/* The functions here take the placement lock. The recall and the check do so only if the request
 * has failed lately. */
struct precedent quarantine_recall(struct lease_table *lease_table, uint64_t fingerprint,
                                   double now_s);

/* Sends the next copy of the request elsewhere, and holds nothing against the lease's engine. */
void quarantine_avoid_engine(const struct lease *lease, double now_s);

/* With neither a verdict nor an engine to ask, the request may go on. */
struct quarantine_check {
    bool is_quarantined;

    /* Engines whose health decides the matter. They are borrowed from the view. */
    double delay_s; /* Until their answers can be believed. */
    uint32_t doubtful_count;
    struct engine *doubtful[FAILURES_KEPT_MAX];
};

struct quarantine_check quarantine_check(struct lease_table *lease_table,
                                         const struct fleet_view *view, uint64_t fingerprint,
                                         double now_s);

/* Takes in whether one of those engines has answered a probe as a sound engine does. */
void quarantine_learn(struct lease_table *lease_table, uint64_t fingerprint,
                      const struct engine *engine, bool is_alive, double now_s);
