#include "cache/ledger.h"

#include "base/macros.h"

#include <string.h>

enum {
    ERAS_PER_CACHE = 32
};

static void remove_era(struct ledger *ledger, uint32_t position)
{
    ledger->era_count--;
    memmove(&ledger->eras[position], &ledger->eras[position + 1],
            (ledger->era_count - position) * sizeof(struct era));
}

/* Reuse drains old eras without ending them, so the two smallest neighbours make way. */
static void merge_smallest_eras(struct ledger *ledger)
{
    uint32_t best = 0;
    uint64_t least = UINT64_MAX;
    for (uint32_t i = 0; i + 1 < ledger->era_count; i++) {
        uint64_t tokens = ledger->eras[i].tokens + ledger->eras[i + 1].tokens;
        if (tokens < least) {
            least = tokens;
            best = i;
        }
    }
    ledger->eras[best].tokens = least;
    remove_era(ledger, best + 1);
}

void ledger_withdraw(struct ledger *ledger, uint64_t stamp, uint64_t tokens)
{
    for (uint32_t i = ledger->era_count; i-- > 0;) {
        struct era *era = &ledger->eras[i];
        if (era->first_stamp <= stamp) {
            tokens = MIN(tokens, era->tokens);
            era->tokens -= tokens;
            ledger->tokens -= tokens;
            return;
        }
    }
}

uint64_t ledger_deposit(struct ledger *ledger, uint64_t stamp, uint64_t tokens,
                        uint64_t cache_tokens)
{
    uint32_t count = ledger->era_count;
    if (count == 0 || ledger->eras[count - 1].tokens + tokens > cache_tokens / ERAS_PER_CACHE) {
        if (count == ERAS_MAX)
            merge_smallest_eras(ledger);
        ledger->eras[ledger->era_count++] = (struct era){stamp, 0};
    }
    ledger->eras[ledger->era_count - 1].tokens += tokens;
    ledger->tokens += tokens;

    while (ledger->tokens > cache_tokens && ledger->era_count > 1) {
        ledger->tokens -= ledger->eras[0].tokens;
        remove_era(ledger, 0);
    }
    return ledger->eras[0].first_stamp;
}
