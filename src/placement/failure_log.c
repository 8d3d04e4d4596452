#include "placement/failure_log.h"

/* Long enough for a client's own retries, and for a peer to finish a reply that is not streamed. */
static const double harmless_life_s = 60;

/* Long enough for an engine to be restarted, and so to be at risk from the same request again. */
static const double fatal_life_s = 600;

struct failures *failure_log_find(struct failure_log *log, uint64_t fingerprint, double now_s)
{
    if (!failure_log_may_have(log, fingerprint))
        return NULL;

    struct failures *row = &log->rows[fingerprint % FAILURE_LOG_ROWS];
    uint32_t kept = 0;
    for (uint32_t i = 0; i < row->count; i++) {
        const struct failure *failure = &row->items[i];
        double life_s = failure->aftermath == AFTERMATH_HARMLESS ? harmless_life_s : fatal_life_s;
        if (now_s < failure->ended_s + life_s)
            row->items[kept++] = *failure;
    }
    row->count = kept;
    if (kept == 0)
        failure_log_forget(log, fingerprint);
    return kept > 0 ? row : NULL;
}

static bool must_stay(const struct failures *row, double now_s)
{
    for (uint32_t i = 0; i < row->count; i++) {
        const struct failure *failure = &row->items[i];
        if (failure->aftermath == AFTERMATH_FATAL && now_s < failure->ended_s + fatal_life_s)
            return true;
    }
    return false;
}

static void drop_least_telling(struct failures *row)
{
    uint32_t victim = 0;
    for (uint32_t i = 1; i < row->count; i++) {
        if (row->items[i].aftermath < row->items[victim].aftermath)
            victim = i;
    }
    row->count--;
    memmove(&row->items[victim], &row->items[victim + 1],
            (row->count - victim) * sizeof *row->items);
}

void failure_log_add(struct failure_log *log, uint64_t fingerprint, const struct failure *failure)
{
    struct failures *row = &log->rows[fingerprint % FAILURE_LOG_ROWS];
    if (!failure_log_may_have(log, fingerprint)) {
        if (must_stay(row, failure->ended_s))
            return;
        row->count = 0;
        log->fingerprints[fingerprint % FAILURE_LOG_ROWS] = fingerprint;
    }
    if (row->count == FAILURES_KEPT_MAX)
        drop_least_telling(row);
    row->items[row->count++] = *failure;
}

void failure_log_forget(struct failure_log *log, uint64_t fingerprint)
{
    log->fingerprints[fingerprint % FAILURE_LOG_ROWS] = 0;
    log->rows[fingerprint % FAILURE_LOG_ROWS].count = 0;
}
