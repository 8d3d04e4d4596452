#include "unit.h"

#include "base/macros.h"
#include "base/random.h"
#include "cache/history.h"

enum {
    BLOCKS = 10,
    BLOCK_TOKENS = 100,
    PROMPT_TOKENS = BLOCKS * BLOCK_TOKENS
};

static const struct holder first = {0, 1};
static const struct holder second = {1, 2};

/* Prompts of one `family` share their first `shared` blocks. */
static struct routing_key prompt(uint64_t family, uint32_t shared, uint64_t variant)
{
    static struct key_block blocks[BLOCKS];
    uint64_t hash = family;
    for (uint32_t i = 0; i < BLOCKS; i++) {
        hash = hash_chain(hash, i < shared ? 0 : variant);
        blocks[i] = (struct key_block){hash, 0, (i + 1) * BLOCK_TOKENS};
    }
    return (struct routing_key){.blocks = blocks, .count = BLOCKS};
}

static void record(struct history *history, struct routing_key key, struct holder holder,
                   uint32_t cache_tokens)
{
    history_record(history, &key, holder, 0.25, (struct cache_size){cache_tokens, cache_tokens});
}

static uint32_t held(const struct history *history, struct routing_key key, struct holder holder)
{
    struct history_match match = {.holder = holder};
    history_match(history, &key, &match, 1);
    return match.blocks;
}

TEST(a_match_is_the_shared_prefix_of_one_holder_in_one_scope)
{
    struct history *history = history_create(MIB, 2);
    for (uint32_t shared = 0; shared <= BLOCKS; shared++) {
        record(history, prompt(shared, shared, 1), first, UINT32_MAX);
        assert_int_equal(held(history, prompt(shared, shared, 2), first), shared);
        assert_int_equal(held(history, prompt(shared, shared, 1), second), 0);
    }

    struct routing_key elsewhere = prompt(1, 1, 1);
    elsewhere.scope = 7;
    assert_int_equal(held(history, elsewhere, first), 0);
    history_destroy(history);
}

TEST(a_new_identity_holds_nothing)
{
    struct history *history = history_create(MIB, 2);
    record(history, prompt(1, 0, 1), first, UINT32_MAX);
    assert_int_equal(held(history, prompt(1, 0, 1), (struct holder){first.slot, 3}), 0);
    history_destroy(history);
}

TEST(a_small_fast_tier_holds_only_the_latest_of_a_large_cache)
{
    struct history *history = history_create(16 * MIB, 2);
    struct cache_size size = {2000 * PROMPT_TOKENS, 20 * PROMPT_TOKENS};
    for (uint64_t family = 5000; family > 0; family--) {
        struct routing_key key = prompt(family, BLOCKS, 0);
        history_record(history, &key, first, 0.25, size);
    }

    const uint32_t cases[][3] = {{19, BLOCKS, BLOCKS}, {21, BLOCKS, 0}, {1800, BLOCKS, 0}, {2001}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct routing_key key = prompt(cases[i][0], BLOCKS, 0);
        struct history_match match = {.holder = first};
        history_match(history, &key, &match, 1);
        assert_int_equal(match.blocks, cases[i][1]);
        assert_int_equal(MIN(match.fast_blocks, match.blocks), cases[i][2]);
    }
    history_destroy(history);
}

TEST(a_retracted_record_earns_nothing_and_evicts_nothing)
{
    struct history *history = history_create(MIB, 2);
    struct cache_size size = {2 * PROMPT_TOKENS, 2 * PROMPT_TOKENS};
    record(history, prompt(1, BLOCKS, 0), first, size.tokens);
    record(history, prompt(2, 3, 1), first, size.tokens);
    record(history, prompt(2, 6, 2), second, size.tokens);

    struct routing_key refused = prompt(2, 6, 3);
    struct history_receipt receipt = history_record(history, &refused, first, 0.25, size);
    assert_int_equal(held(history, prompt(1, BLOCKS, 0), first), 0);
    refused = prompt(2, 6, 3);
    history_retract(history, &refused, &receipt);

    assert_int_equal(history_match(history, &refused, NULL, 0).blocks, 6);
    assert_int_equal(held(history, refused, first), 3);
    assert_int_equal(held(history, refused, second), 6);
    assert_int_equal(held(history, prompt(1, BLOCKS, 0), first), BLOCKS);
    history_destroy(history);
}

/* Against exact LRU over whole prompts, allowing for the coarseness of eras. */
TEST(forgetting_follows_least_recent_use)
{
    enum {
        FAMILIES = 400,
        CAPACITY = 128,
        SLACK = CAPACITY / 8
    };
    struct history *history = history_create(16 * MIB, 2);
    struct random random = {1};
    uint64_t recency[FAMILIES]; /* The most recent first. */
    size_t known = 0;
    size_t forgotten = 0;

    for (int step = 0; step < 20000; step++) {
        double skewed = random_fraction(&random) * random_fraction(&random);
        uint64_t family = (uint64_t)(skewed * FAMILIES);
        size_t depth = 0;
        while (depth < known && recency[depth] != family)
            depth++;

        uint32_t blocks = held(history, prompt(family, BLOCKS, 0), first);
        if (depth == known || depth >= CAPACITY) {
            assert_int_equal(blocks, 0);
            forgotten += depth < known;
        } else if (depth < CAPACITY - SLACK) {
            assert_int_equal(blocks, BLOCKS);
        }

        record(history, prompt(family, BLOCKS, 0), first, CAPACITY * PROMPT_TOKENS);
        known += depth == known;
        memmove(recency + 1, recency, depth * sizeof *recency);
        recency[0] = family;
    }
    assert_true(forgotten > 1000);
    history_destroy(history);
}

TEST(a_full_table_keeps_what_is_hot)
{
    struct history *history = history_create(16 * KIB, 2);
    for (uint64_t family = 1; family < 10000; family++) {
        record(history, prompt(family, BLOCKS, 0), second, UINT32_MAX);
        if (family % 10 == 0)
            record(history, prompt(0, BLOCKS, 0), first, UINT32_MAX);
    }
    assert_int_equal(history_bytes(history), 16 * KIB);
    assert_int_equal(held(history, prompt(0, BLOCKS, 0), first), BLOCKS);
    assert_int_equal(held(history, prompt(1, BLOCKS, 0), second), 0);
    history_destroy(history);
}

static struct history_hit hit_of(const struct history *history, struct routing_key key)
{
    return history_match(history, &key, NULL, 0);
}

TEST(a_hit_tells_what_became_of_a_prefix)
{
    struct history *history = history_create(MIB, 2);
    assert_int_equal(hit_of(history, prompt(1, 4, 1)).blocks, 0);

    record(history, prompt(1, 4, 1), first, PROMPT_TOKENS);
    record(history, prompt(1, 4, 2), second, PROMPT_TOKENS);
    struct history_hit hit = hit_of(history, prompt(1, 4, 1));
    assert_int_equal(hit.blocks, BLOCKS);
    assert_int_equal(hit.holder.identity, first.identity);
    assert_int_equal(hit.shared_blocks, 4);
    assert_int_equal(hit.sharer_slot, second.slot);
    assert_false(hit.was_evicted);

    record(history, prompt(2, 0, 1), first, PROMPT_TOKENS);
    assert_true(hit_of(history, prompt(1, 4, 1)).was_evicted);

    record(history, prompt(3, 0, 1), (struct holder){second.slot, 3}, PROMPT_TOKENS);
    hit = hit_of(history, prompt(1, 4, 2));
    assert_int_equal(hit.blocks, BLOCKS);
    assert_int_equal(hit.holder.identity, 0);
    assert_false(hit.was_evicted);
    history_destroy(history);
}

TEST(a_late_record_for_an_earlier_identity_is_ignored)
{
    struct history *history = history_create(MIB, 2);
    struct holder successor = {first.slot, 3};
    record(history, prompt(1, 0, 1), successor, UINT32_MAX);
    record(history, prompt(2, 0, 1), first, UINT32_MAX);
    assert_int_equal(held(history, prompt(1, 0, 1), successor), BLOCKS);
    assert_int_equal(held(history, prompt(2, 0, 1), successor), 0);
    history_destroy(history);
}

/* Prompts branch from one stem at every depth, so that holders keep ousting each other. */
TEST(many_holders_of_overlapping_prompts_each_get_their_own_match)
{
    enum {
        HOLDERS = 40,
        PROMPTS = 200
    };
    static bool was_sent[HOLDERS][PROMPTS];
    struct history *history = history_create(16 * MIB, HOLDERS);
    struct random random = {1};

    for (int step = 0; step < 3000; step++) {
        uint32_t number = (uint32_t)(random_next(&random) % PROMPTS);
        uint32_t slot = (uint32_t)(random_next(&random) % HOLDERS);
        struct holder holder = {slot, slot + 1};
        uint32_t expected = was_sent[slot][number] ? BLOCKS : 0;
        for (uint32_t other = 0; other < PROMPTS; other++) {
            if (was_sent[slot][other])
                expected = MAX(expected, MIN(number % BLOCKS, other % BLOCKS));
        }

        struct routing_key key = prompt(1, number % BLOCKS, number + 1);
        assert_int_equal(held(history, key, holder), expected);
        record(history, key, holder, UINT32_MAX);
        was_sent[slot][number] = true;
    }
    history_destroy(history);
}

RUN_TESTS(CASE(a_small_fast_tier_holds_only_the_latest_of_a_large_cache),
          CASE(a_retracted_record_earns_nothing_and_evicts_nothing),
          CASE(a_hit_tells_what_became_of_a_prefix),
          CASE(a_late_record_for_an_earlier_identity_is_ignored),
          CASE(many_holders_of_overlapping_prompts_each_get_their_own_match),
          CASE(a_match_is_the_shared_prefix_of_one_holder_in_one_scope),
          CASE(a_new_identity_holds_nothing), CASE(forgetting_follows_least_recent_use),
          CASE(a_full_table_keeps_what_is_hot))
