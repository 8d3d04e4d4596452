/*
 * A tenant's claim on the fleet. While requests wait, each share is charged the work of its
 * requests over its weight, and the share that has been charged least goes first.
 */
#pragma once

#include "base/list.h"

#include <stdatomic.h>
#include <stdint.h>

/* The scheduler's lock guards all but the weight. A share must outlive its tickets. */
struct share {
    _Atomic double weight;
    double service;
    struct list lanes;
    uint32_t held;
};

static inline void share_init(struct share *share, double weight)
{
    *share = (struct share){.weight = weight};
    list_init(&share->lanes);
}

/* What the scheduler knows of all shares together. */
struct sharing {
    /* The service of whoever was last let through: now, and at two earlier moments. */
    double service;
    double recent_service;
    double earlier_service;
    double recent_s;

    /* The last share to have a request placed, and when any other last did. */
    const struct share *latest;
    double latest_s;
    double other_s;
};

/* An idle share saves up only a few seconds of service, which is enough for a burst. */
double sharing_service(const struct sharing *sharing, const struct share *share);

void sharing_note_use(struct sharing *sharing, const struct share *share, double now_s);

/* A request of that share has left a line to be served. */
void sharing_note_turn(struct sharing *sharing, const struct share *share, double now_s);

/* Nobody else wanted the work that this share has had, so no idle share starts out ahead of it. */
void sharing_note_idle_turn(struct sharing *sharing, const struct share *share);

/* Whether another share has lately been using the fleet. */
bool sharing_is_contested(const struct sharing *sharing, const struct share *share, double now_s);
