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

    ledger->eras[best].tokens += ledger->eras[best + 1].tokens;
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

struct depths ledger_withdraw(struct ledger *ledger, uint64_t stamp, uint64_t tokens)
{
    uint64_t newer = 0;
    for (uint32_t i = ledger->era_count; i-- > 0;) {
        struct era *era = &ledger->eras[i];
        if (era->first_stamp <= stamp) {
            struct depths depths = {newer, newer + era->tokens};
            era->tokens -= MIN(tokens, era->tokens);
            return depths;
        }
        newer += era->tokens;
    }
    return (struct depths){newer, newer};
}

void ledger_deposit(struct ledger *ledger, uint64_t stamp, uint64_t tokens, struct cache_size size)
{
    uint32_t count = ledger->era_count;
    if (count == 0 || ledger->eras[count - 1].tokens + tokens > size.fast_tokens / ERAS_PER_CACHE) {
        if (count == ERAS_MAX)
            merge_eras(ledger, size);
        ledger->eras[ledger->era_count++] = (struct era){stamp, 0};
    }
    ledger->eras[ledger->era_count - 1].tokens += tokens;
}
