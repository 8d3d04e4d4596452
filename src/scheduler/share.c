#include "scheduler/share.h"

static const double saved_s = 4;
static const double contested_s = 120;

double sharing_service(const struct sharing *sharing, const struct share *share)
{
    return list_is_empty(&share->lanes) ? MAX(share->service, sharing->earlier_service)
                                        : share->service;
}

void sharing_note_use(struct sharing *sharing, const struct share *share, double now_s)
{
    if (share != sharing->latest)
        sharing->other_s = sharing->latest_s;
    sharing->latest = share;
    sharing->latest_s = now_s;
}

void sharing_note_turn(struct sharing *sharing, const struct share *share, double now_s)
{
    if (now_s - sharing->recent_s >= saved_s / 2) {
        bool was_idle = now_s - sharing->recent_s >= 2 * saved_s;
        sharing->earlier_service = was_idle ? sharing->service : sharing->recent_service;
        sharing->recent_service = sharing->service;
        sharing->recent_s = now_s;
    }
    sharing->service = MAX(sharing->service, share->service);
}

void sharing_note_idle_turn(struct sharing *sharing, const struct share *share)
{
    sharing->service = MAX(sharing->service, share->service);
    sharing->recent_service = MAX(sharing->recent_service, share->service);
    sharing->earlier_service = MAX(sharing->earlier_service, share->service);
}

bool sharing_is_contested(const struct sharing *sharing, const struct share *share, double now_s)
{
    double used_s = share == sharing->latest ? sharing->other_s : sharing->latest_s;
    return used_s > 0 && now_s - used_s < contested_s;
}
