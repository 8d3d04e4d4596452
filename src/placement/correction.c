#include "placement/correction.h"

#include "placement/placement.h"

/* Our positions are estimates, which may be wrong by this share of a stretch. */
static const double doubtful_share = 0.25;

void correct_cache_size(const struct lease *lease, uint32_t prompt_tokens,
                        const uint32_t *cached_tokens)
{
    /* A decode engine counts what a prefill engine sent it as cached. */
    struct target *target = lease->target;
    if (lease->role == ROLE_DECODE || prompt_tokens == 0)
        return;
    if (lease->prompt_tokens > target->capacity.longest_prompt_tokens)
        capacity_note_served(&target->capacity, lease->prompt_tokens);

    /* Engines cache whole blocks, so a stretch of one or two can go missing without an eviction. */
    const struct revisit *revisit = &lease->receipt.revisit;
    uint32_t length = revisit->end_tokens - revisit->start_tokens;
    if (!cached_tokens || length <= 2 * (uint64_t)target->block_tokens ||
        lease->receipt.holder.identity != target->identity)
        return;

    /* A cache evicts a prompt from its end, so a partial hit shows just where the cache ends. */
    double cached = (double)*cached_tokens * lease->prompt_tokens / prompt_tokens;
    double found_tokens = MIN(MAX(cached - revisit->start_tokens, 0), length);
    if (found_tokens >= doubtful_share * length)
        capacity_vote(&target->capacity,
                      revisit->least_depth + (uint64_t)(found_tokens - doubtful_share * length),
                      true);

    /* The stretch's last block may never have been cached, since it was not full. */
    if (found_tokens + target->block_tokens <= (1 - doubtful_share) * length)
        capacity_vote(&target->capacity,
                      revisit->most_depth + (uint64_t)(found_tokens + doubtful_share * length),
                      false);
}

struct history_receipt record_prompt(struct history *history, const struct routing_key *key,
                                     struct target *target, struct holder holder,
                                     double tokens_per_byte)
{
    struct history_receipt receipt =
        history_record(history, key, holder, tokens_per_byte, target_cache_size(target));

    /* The engine will not look for this prompt, so its miss says nothing of the cache's size. */
    if (key->skips_cache)
        receipt.revisit = (struct revisit){0};
    if (key->skips_cache || !target->compares_counters)
        return receipt;

    const struct revisit *revisit = &receipt.revisit;
    uint32_t length = revisit->end_tokens - revisit->start_tokens;
    uint32_t recent_tokens = length > 0
                                 ? revisit->start_tokens
                                 : routing_key_tokens(key, receipt.held_blocks, tokens_per_byte);

    /* On average, a hit ends half a block before the end of what the engine was sent. */
    uint32_t rounded_off = target->block_tokens / 2;
    uint32_t off_revisit = MIN(length, rounded_off);
    struct sent_prompt prompt = {
        .tokens = routing_key_tokens(key, key->count, tokens_per_byte),
        .recent_tokens = recent_tokens - MIN(recent_tokens, rounded_off - off_revisit),
        .revisited_tokens = length - off_revisit,
        .depth = (revisit->least_depth + revisit->most_depth + length) / 2,
    };
    capacity_note_sent(&target->capacity, prompt);
    return receipt;
}
