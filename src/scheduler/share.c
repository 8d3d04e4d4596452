#include "scheduler/share.h"

static const double saved_s = 60;
static const double saved_by_flood_s = 4;
static const double contested_s = 120;

double sharing_service(const struct sharing *sharing, const struct share *share)
{
    return list_is_empty(&share->lanes) ? MAX(share->service, sharing->minute_ago.earlier)
                                        : share->service;
}

void sharing_note_flood(const struct sharing *sharing, struct share *share)
{
    share->service = MAX(share->service, sharing->seconds_ago.earlier);
}

void sharing_note_use(struct sharing *sharing, const struct share *share, double now_s)
{
    if (share != sharing->latest)
        sharing->other_s = sharing->latest_s;
    sharing->latest = share;
    sharing->latest_s = now_s;
}

static void remember(struct past_service *past, double service, double span_s, double now_s)
{
    if (now_s - past->recent_s < span_s / 2)
        return;
    bool was_idle = now_s - past->recent_s >= 2 * span_s;
    *past = (struct past_service){service, was_idle ? service : past->recent, now_s};
}

void sharing_note_turn(struct sharing *sharing, const struct share *share, double now_s)
{
    remember(&sharing->minute_ago, sharing->service, saved_s, now_s);
    remember(&sharing->seconds_ago, sharing->service, saved_by_flood_s, now_s);
    sharing->service = MAX(sharing->service, share->service);
}

void sharing_note_idle_turn(struct sharing *sharing, const struct share *share)
{
    sharing->service = MAX(sharing->service, share->service);
    sharing->minute_ago.recent = sharing->minute_ago.earlier = sharing->service;
    sharing->seconds_ago.recent = sharing->seconds_ago.earlier = sharing->service;
}

bool sharing_is_contested(const struct sharing *sharing, const struct share *share, double now_s)
{
    double used_s = share == sharing->latest ? sharing->other_s : sharing->latest_s;
    return used_s > 0 && now_s - used_s < contested_s;
}
