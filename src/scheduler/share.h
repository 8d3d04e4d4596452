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

/* The service of whoever was let through at two earlier moments. */
struct past_service {
    double recent;
    double earlier;
    double recent_s;
};

/* What the scheduler knows of all shares together. */
struct sharing {
    double service; /* Of whoever was last let through. */
    struct past_service minute_ago;
    struct past_service seconds_ago;

    /* The last share to have a request placed, and when any other last did. */
    const struct share *latest;
    double latest_s;
    double other_s;
};

/* A tenant with no more than this many waiting is not what the others need protecting from. */
enum {
    HARMLESS_WAITING = 16
};

/* A share saves up to a minute of unused service, so that a few long prompts need not wait. */
double sharing_service(const struct sharing *sharing, const struct share *share);

/* A flood keeps only seconds of those savings, or it would shut the others out for that minute. */
void sharing_note_flood(const struct sharing *sharing, struct share *share);

void sharing_note_use(struct sharing *sharing, const struct share *share, double now_s);

/* A request of that share has left a line to be served. */
void sharing_note_turn(struct sharing *sharing, const struct share *share, double now_s);

/* Nobody else wanted the work that this share has had, so no idle share starts out ahead of it. */
void sharing_note_idle_turn(struct sharing *sharing, const struct share *share);

/* Whether another share has lately been using the fleet. */
bool sharing_is_contested(const struct sharing *sharing, const struct share *share, double now_s);
