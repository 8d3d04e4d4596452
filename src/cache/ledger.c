#include "cache/ledger.h"

#include "base/macros.h"

#include <math.h>
#include <string.h>

enum {
    ERAS_PER_CACHE = 32,

    /* Beyond this many times the cache's size, a rough depth is good enough. */
    FINE_CACHES = 2,
};

/*
 * Makes room for an era by merging the two neighbours that are smallest for their depth. Every
 * depth is then known to about the same share of itself, whichever tier ends there.
 */
static void merge_eras(struct ledger *ledger, struct cache_size size)
{
    uint32_t best = 0;
    double least = INFINITY;
    double depth = 0;
    for (uint32_t i = ledger->era_count - 1; i > 0; i--) {
        double scale = MAX(depth, size.fast_tokens);
        scale *= MAX(depth / ((double)FINE_CACHES * size.tokens), 1);
        double share = (double)(ledger->eras[i - 1].tokens + ledger->eras[i].tokens) / scale;
        if (share < least) {
            least = share;
            best = i - 1;
        }
        depth += (double)ledger->eras[i].tokens;
    }

    struct era *merged = &ledger->eras[best];
    if (merged[1].tokens > merged->tokens)
        merged->ended_s = merged[1].ended_s;
    merged->tokens += merged[1].tokens;
    merged->open_requests += merged[1].open_requests;
    merged->spent_tokens += merged[1].spent_tokens;
    ledger->era_count--;
    memmove(&ledger->eras[best + 1], &ledger->eras[best + 2],
            (ledger->era_count - best - 1) * sizeof(struct era));
}

struct extent ledger_extent(const struct ledger *ledger, uint64_t cache_tokens)
{
    uint32_t oldest = ledger->era_count - 1;
    uint64_t tokens = ledger->eras[oldest].tokens;
    while (oldest > 0 && tokens + ledger->eras[oldest - 1].tokens <= cache_tokens)
        tokens += ledger->eras[--oldest].tokens;
    return (struct extent){ledger->eras[oldest].first_stamp, tokens};
}

/* The ledger must not be empty. */
static uint32_t find_era(const struct ledger *ledger, uint64_t stamp)
{
    uint32_t found = 0;
    for (uint32_t beyond = ledger->era_count; beyond - found > 1;) {
        uint32_t middle = (found + beyond) / 2;
        if (ledger->eras[middle].first_stamp <= stamp)
            found = middle;
        else
            beyond = middle;
    }
    return found;
}

static double used_s(const struct era *era)
{
    return era->open_requests > 0 ? INFINITY : era->ended_s;
}

double ledger_used_s(const struct ledger *ledger, uint64_t stamp)
{
    return used_s(&ledger->eras[find_era(ledger, stamp)]);
}

struct depths ledger_depths(const struct ledger *ledger, uint64_t stamp)
{
    uint32_t own = find_era(ledger, stamp);
    double own_s = used_s(&ledger->eras[own]);
    uint64_t newer = 0;
    uint64_t begun_later = 0;
    for (uint32_t i = 0; i < own; i++)
        newer += used_s(&ledger->eras[i]) > own_s ? ledger->eras[i].tokens : 0;
    for (uint32_t i = own + 1; i < ledger->era_count; i++) {
        newer += used_s(&ledger->eras[i]) >= own_s ? ledger->eras[i].tokens : 0;
        begun_later += ledger->eras[i].tokens;
    }

    /* An era may seem young only because another of its requests lasted long. */
    uint64_t tokens = ledger->eras[own].tokens;
    return (struct depths){newer, newer + tokens, MAX(newer, begun_later) + tokens};
}

uint64_t ledger_tokens_since(struct ledger *ledger, double since_s)
{
    if (ledger->recent.from_s <= since_s && since_s < ledger->recent.until_s)
        return ledger->recent.tokens;

    struct recent_sum sum = {0, -INFINITY, INFINITY};
    for (const struct era *era = ledger->eras; era < ledger->eras + ledger->era_count; era++) {
        if (used_s(era) > since_s) {
            sum.tokens += era->tokens - MIN(era->spent_tokens, era->tokens);
            sum.until_s = MIN(sum.until_s, used_s(era));
        } else {
            sum.from_s = MAX(sum.from_s, used_s(era));
        }
    }
    ledger->recent = sum;
    return sum.tokens;
}

static struct era *era_to_change(struct ledger *ledger, uint64_t stamp)
{
    ledger->recent = (struct recent_sum){0};
    return &ledger->eras[find_era(ledger, stamp)];
}

void ledger_spend(struct ledger *ledger, uint64_t stamp, uint32_t tokens)
{
    era_to_change(ledger, stamp)->spent_tokens += tokens;
}

void ledger_withdraw(struct ledger *ledger, uint64_t stamp, uint64_t tokens)
{
    struct era *era = era_to_change(ledger, stamp);
    era->tokens -= MIN(tokens, era->tokens);
}

void ledger_end_use(struct ledger *ledger, uint64_t stamp, double ended_s)
{
    struct era *era = era_to_change(ledger, stamp);
    era->open_requests--;
    era->ended_s = MAX(era->ended_s, ended_s);
}

void ledger_deposit(struct ledger *ledger, uint64_t stamp, uint64_t tokens, struct cache_size size)
{
    ledger->recent = (struct recent_sum){0};
    uint32_t count = ledger->era_count;
    if (count == 0 || ledger->eras[count - 1].tokens + tokens > size.fast_tokens / ERAS_PER_CACHE) {
        if (count == ERAS_MAX)
            merge_eras(ledger, size);
        ledger->eras[ledger->era_count++] = (struct era){stamp, 0};
    }
    ledger->eras[ledger->era_count - 1].tokens += tokens;
    ledger->eras[ledger->era_count - 1].open_requests++;
}
