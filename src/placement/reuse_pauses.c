#include "placement/reuse_pauses.h"

#include "base/macros.h"

#include <math.h>

static const double first_band_s = 0x1p-8;
static const double bands_per_doubling = 3;

/* The counts are halved whenever they cover this many cachefuls, so that they follow the traffic.
 */
static const double caches_remembered = 200;

/* A block is kept while it has at least this chance of being used again soon. */
static const double likely = 0.5;

/* Among the last few to return, chance and delays in the counts outweigh the evidence. */
static const double remainder_min = 0.02;

/*
 * Those counts are slow to notice that a burst of other work has replaced the conversations. So a
 * second pair covers only this share of the fleet's caches, but enough requests to rule out chance.
 */
static const double recent_fleet_share = 0.15;
static const double recent_requests_min = 24;
static const double recent_returns_min = 0.2;

/* The first band is for tokens that are still in use, and so have made no pause at all. */
static int band_of(double pause_s)
{
    if (isinf(pause_s))
        return 0;
    double band = ceil(bands_per_doubling * log2(MAX(pause_s / first_band_s, 1)));
    return (int)MIN(MAX(band, 1), PAUSE_BANDS - 1);
}

static double band_end_s(int band)
{
    return first_band_s * exp2(band / bands_per_doubling);
}

static void note_recent(struct reuse_pauses *pauses, double ended_tokens, double returned_tokens)
{
    double covered_tokens = MAX(recent_fleet_share * pauses->fleet_tokens, 1);
    double kept = 1 - MIN(ended_tokens / covered_tokens, 1 / recent_requests_min);
    pauses->recent_ended_tokens = kept * pauses->recent_ended_tokens + ended_tokens;
    pauses->recent_returned_tokens = kept * pauses->recent_returned_tokens + returned_tokens;
    pauses->have_returns_stopped =
        pauses->recent_returned_tokens < recent_returns_min * pauses->recent_ended_tokens;
}

void pauses_note_end(struct reuse_pauses *pauses, double tokens, double cache_tokens)
{
    note_recent(pauses, tokens, 0);
    pauses->ended_tokens += tokens;
    if (pauses->ended_tokens < caches_remembered * cache_tokens)
        return;
    pauses->ended_tokens /= 2;
    for (int band = 0; band < PAUSE_BANDS; band++)
        pauses->returned_tokens[band] /= 2;
}

void pauses_note_return(struct reuse_pauses *pauses, double tokens, double pause_s)
{
    pauses->returned_tokens[band_of(pause_s)] += tokens;
    if (!isinf(pause_s))
        note_recent(pauses, 0, tokens);
}

double pauses_keep_s(const struct reuse_pauses *pauses, double refill_s)
{
    double idle_tokens = pauses->ended_tokens - pauses->returned_tokens[0];
    double keep_s = 0;
    for (int band = 1; band < PAUSE_BANDS && keep_s < refill_s; band++) {
        double returning = 0;
        for (int later = band, last = band_of(keep_s + refill_s); later <= last; later++)
            returning += pauses->returned_tokens[later];
        if (returning <= likely * MAX(idle_tokens, remainder_min * pauses->ended_tokens))
            break;
        idle_tokens -= pauses->returned_tokens[band];
        keep_s = band_end_s(band);
    }
    return MIN(keep_s, refill_s);
}
