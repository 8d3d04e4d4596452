#include "placement/reuse.h"

#include "base/macros.h"

/* Engines cache whole blocks and our counts are estimates, so a small shortfall is no eviction. */
static const double shortfall_share = 0.1;
static const double shortfall_tokens = 64;

const char *use_name(enum use use)
{
    static const char *const names[] = {"cached", "busy",   "evicted",
                                        "lost",   "unseen", "unexplained"};
    return names[use];
}

void reuse_revise(struct reuse *reuse, struct reuse later)
{
    if (reuse->prompt_tokens > 0) {
        later.seen_tokens = MAX(MIN(reuse->seen_tokens, later.seen_tokens), later.held_tokens);
        later.gone = reuse->held_tokens < reuse->seen_tokens ? reuse->gone : USE_LOST;
    }
    *reuse = later;
}

/* Moves a boundary from the estimate's units to the engine's, and past what was really cached. */
static uint32_t rescale(const struct reuse *reuse, uint32_t boundary, uint32_t total,
                        uint32_t cached)
{
    return MAX((uint32_t)((uint64_t)boundary * total / reuse->prompt_tokens), cached);
}

struct uses reuse_settle(const struct reuse *reuse, const uint32_t *prompt_tokens,
                         const uint32_t *cached_tokens)
{
    struct uses uses = {0};
    if (reuse->prompt_tokens == 0) {
        if (prompt_tokens && cached_tokens) {
            uses.tokens[USE_CACHED] = MIN(*cached_tokens, *prompt_tokens);
            uses.tokens[USE_UNEXPLAINED] = *prompt_tokens - uses.tokens[USE_CACHED];
        }
        return uses;
    }

    uint32_t total = prompt_tokens ? *prompt_tokens : reuse->prompt_tokens;
    uint32_t cached =
        cached_tokens ? MIN(*cached_tokens, total) : rescale(reuse, reuse->cached_tokens, total, 0);
    uint32_t expected = rescale(reuse, reuse->cached_tokens, total, cached);
    uint32_t held = rescale(reuse, reuse->held_tokens, total, cached);
    uint32_t seen = rescale(reuse, reuse->seen_tokens, total, cached);

    uses.tokens[USE_CACHED] = cached;
    uses.tokens[USE_BUSY] = held - expected;
    uses.tokens[USE_UNSEEN] = total - seen;
    uses.tokens[reuse->gone] += seen - held;

    uint32_t shortfall = expected - cached;
    bool is_noise =
        shortfall <= MAX(shortfall_tokens, reuse->block_tokens) + shortfall_share * expected;
    uses.tokens[is_noise ? USE_UNSEEN : USE_EVICTED] += shortfall;
    return uses;
}
