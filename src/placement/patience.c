#include "placement/patience.h"

#include "base/macros.h"

#include <math.h>

/* Two waits agree if they differ by no more than this share. */
static const double tolerance = 0.15;

/* Counts of agreeing departures. Four that disagree take one away. */
static const double agreeing_min = 4;
static const double agreeing_max = 16;

/* A timeout that nobody has reached for this many times its length is forgotten. */
static const double remembered_timeouts = 10;

double patience_s(const struct patience *patience, double now_s)
{
    bool is_recent = now_s - patience->seen_s < remembered_timeouts * patience->limit_s;
    return is_recent && patience->agreeing >= agreeing_min ? patience->limit_s : 0;
}

bool patience_note_departure(struct patience *patience, double waited_s, double now_s)
{
    if (now_s - patience->seen_s >= remembered_timeouts * patience->limit_s)
        patience->agreeing = 0;
    if (patience->agreeing <= 0)
        patience->limit_s = waited_s;

    if (fabs(waited_s - patience->limit_s) > tolerance * patience->limit_s) {
        patience->agreeing -= 0.25;
        return false;
    }
    patience->agreeing = MIN(patience->agreeing + 1, agreeing_max);
    patience->limit_s += (waited_s - patience->limit_s) / agreeing_max;
    patience->seen_s = now_s;
    return patience->agreeing >= agreeing_min;
}
