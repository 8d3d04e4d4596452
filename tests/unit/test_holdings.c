#include "unit.h"

#include "base/random.h"
#include "cache/holdings.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    PROMPT_TOKENS_MAX = 4096
};

/* A block's key is its first token, so that tests can name keys. */
static void extend_plainly(const struct chain_scheme *scheme, const struct token_prompt *prompt,
                           size_t first, size_t count, uint64_t previous, uint64_t *keys)
{
    if (first > 0)
        assert_int_equal(previous, prompt->ids[(first - 1) * scheme->block_tokens]);
    for (size_t i = 0; i < count; i++)
        keys[i] = prompt->ids[(first + i) * scheme->block_tokens];
}

static const struct chain_scheme plain = {.extend = extend_plainly, .block_tokens = 1};

static struct block_set *open_as(struct holdings *holdings, const struct chain_scheme *scheme,
                                 uint32_t slot)
{
    struct block_set *set = block_set_open(holdings, scheme);
    assert_non_null(set);
    block_set_bind(set, (struct holder){slot, slot + 1});
    return set;
}

static bool put(struct block_set *set, uint64_t key, uint32_t state)
{
    return block_set_put(set, &(struct held_block){key, key, state, true});
}

static void put_range(struct block_set *set, uint64_t first, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        assert_true(put(set, first + i, 1));
}

/* Matches the prompt first, first + 1, ... and writes each slot's tokens. */
static void score(struct holdings *holdings, uint32_t first, uint32_t count, uint32_t *tokens,
                  size_t slots)
{
    uint32_t ids[PROMPT_TOKENS_MAX];
    for (uint32_t i = 0; i < count; i++)
        ids[i] = first + i;

    struct buffer matches = {0};
    holdings_match(holdings, &(struct token_prompt){.ids = ids, .count = count}, &matches);
    memset(tokens, 0, slots * sizeof *tokens);
    const struct exact_match *found = (const void *)matches.data;
    for (size_t i = 0; i < matches.length / sizeof *found; i++) {
        assert_true(found[i].tokens > 0 && found[i].holder.slot < slots);
        assert_int_equal(tokens[found[i].holder.slot], 0);
        tokens[found[i].holder.slot] = found[i].tokens;
    }
    buffer_free(&matches);
}

static uint32_t score_one(struct holdings *holdings, uint32_t first, uint32_t count)
{
    uint32_t tokens;
    score(holdings, first, count, &tokens, 1);
    return tokens;
}

TEST(a_match_ends_at_the_first_missing_or_unusable_block)
{
    struct holdings *holdings = holdings_create(MIB);
    struct block_set *set = open_as(holdings, &plain, 0);
    assert_true(holdings_are_empty(holdings));
    put_range(set, 0, 1000);
    assert_false(holdings_are_empty(holdings));
    assert_int_equal(score_one(holdings, 0, 0), 0);
    assert_int_equal(score_one(holdings, 0, 700), 700);
    assert_int_equal(score_one(holdings, 0, 2000), 1000);

    put(set, 600, 0);
    assert_int_equal(score_one(holdings, 0, 2000), 600);
    block_set_put(set, &(struct held_block){300, 300, 1, false});
    assert_int_equal(score_one(holdings, 0, 2000), 300);
    assert_int_equal(block_set_blocks(set), 999);

    block_set_clear(set);
    assert_int_equal(score_one(holdings, 0, 2000), 0);
    assert_true(holdings_are_empty(holdings));
    assert_int_equal(holdings_bytes(holdings), 0);
    block_set_close(set);
    holdings_destroy(holdings);
}

TEST(each_scheme_cuts_the_prompt_its_own_way)
{
    struct holdings *holdings = holdings_create(MIB);
    struct chain_scheme whole = {.extend = extend_plainly, .block_tokens = 4};
    struct chain_scheme ragged = whole;
    ragged.short_last_block = true;
    struct block_set *sets[] = {open_as(holdings, &whole, 0), open_as(holdings, &ragged, 1),
                                open_as(holdings, &plain, 2)};
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        put_range(sets[i], 0, 9);

    uint32_t tokens[3];
    score(holdings, 0, 10, tokens, 3);
    assert_memory_equal(tokens, ((uint32_t[]){8, 10, 9}), sizeof tokens);
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        block_set_close(sets[i]);
    holdings_destroy(holdings);
}

TEST(a_set_for_every_target_fits)
{
    static struct block_set *sets[8192];
    static uint32_t tokens[COUNT_OF(sets)];
    struct holdings *holdings = holdings_create(64 * MIB);
    for (uint32_t i = 0; i < COUNT_OF(sets); i++) {
        sets[i] = open_as(holdings, &plain, i);
        put_range(sets[i], 0, i % 7);
    }
    score(holdings, 0, 5, tokens, COUNT_OF(tokens));
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        assert_int_equal(tokens[i], MIN(i % 7, 5));
        block_set_close(sets[i]);
    }
    holdings_destroy(holdings);
}

TEST(the_budget_holds_and_stale_blocks_make_way)
{
    struct holdings *holdings = holdings_create(256 * KIB);
    struct block_set *set = open_as(holdings, &plain, 0);
    uint32_t key = 0;
    while (put(set, key, 1))
        key++;
    assert_true(key > 256 * KIB / 128);
    assert_int_equal(block_set_blocks(set), key);
    assert_int_equal(score_one(holdings, 0, 100), 100);

    for (uint32_t end = 4 * key; key < end; key++) {
        put(set, key, 1);
        assert_true(holdings_bytes(holdings) <= 256 * KIB);
    }
    assert_int_equal(score_one(holdings, 0, 100), 0);
    assert_true(block_set_blocks(set) > 0);
    block_set_close(set);
    assert_int_equal(holdings_bytes(holdings), 0);
    holdings_destroy(holdings);
}

TEST(a_growing_index_never_needs_more_than_64_bytes_a_block)
{
    struct holdings *holdings = holdings_create(64 * MIB);
    struct block_set *set = open_as(holdings, &plain, 0);
    put_range(set, 0, 1000);
    for (size_t key = 1000; key < 200000; key++) {
        assert_true(put(set, key, 1) && holdings_bytes(holdings) <= 64 * key);
    }
    block_set_close(set);
    holdings_destroy(holdings);
}

enum {
    MODEL_SETS = 70,
    MODEL_HANDLES = 96,
    MODEL_KEYS = 24,
};

static void count_down(struct held_block *block, void *visits)
{
    ++*(size_t *)visits;
    block->state--;
    block->usable = block->state != 2;
}

static uint32_t run_in_model(const struct held_block *blocks, uint32_t first)
{
    bool held[MODEL_KEYS + 1] = {false};
    for (size_t i = 0; i < MODEL_HANDLES; i++)
        held[blocks[i].key] |= blocks[i].state && blocks[i].usable;
    uint32_t run = 0;
    while (held[first + run])
        run++;
    return run;
}

TEST(random_changes_agree_with_a_naive_model)
{
    static struct held_block model[MODEL_SETS][MODEL_HANDLES];
    struct block_set *sets[MODEL_SETS];
    struct holdings *holdings = holdings_create(16 * MIB);
    struct random random = {7};
    for (uint32_t i = 0; i < MODEL_SETS; i++)
        sets[i] = open_as(holdings, &plain, i);

    for (size_t step = 0; step < 200000; step++) {
        uint32_t slot = (uint32_t)(random_next(&random) % MODEL_SETS);
        uint64_t handle = random_next(&random) % MODEL_HANDLES;
        uint64_t action = random_next(&random) % 1000;
        struct held_block *expected = &model[slot][handle];

        struct held_block block = {0};
        assert_int_equal(block_set_get(sets[slot], handle, &block), expected->state != 0);
        assert_true(!expected->state ||
                    (block.key == expected->key && block.state == expected->state &&
                     block.usable == expected->usable));
        if (action < 2) {
            block_set_close(sets[slot]);
            sets[slot] = open_as(holdings, &plain, slot);
            memset(model[slot], 0, sizeof model[slot]);
        } else if (action < 10) {
            size_t visits = 0;
            size_t expected_visits = 0;
            block_set_revise(sets[slot], count_down, &visits);
            for (size_t i = 0; i < MODEL_HANDLES; i++) {
                if (model[slot][i].state)
                    count_down(&model[slot][i], &expected_visits);
            }
            assert_int_equal(visits, expected_visits);
        } else if (action < 20) {
            uint32_t tokens[MODEL_SETS];
            uint32_t first = (uint32_t)handle % MODEL_KEYS;
            score(holdings, first, MODEL_KEYS, tokens, MODEL_SETS);
            for (size_t i = 0; i < MODEL_SETS; i++)
                assert_int_equal(tokens[i], run_in_model(model[i], first));
        } else {
            *expected = (struct held_block){handle, random_next(&random) % MODEL_KEYS,
                                            (uint32_t)action % 5, action % 7 != 0};
            assert_true(block_set_put(sets[slot], expected));
        }
    }
    for (size_t i = 0; i < MODEL_SETS; i++)
        block_set_close(sets[i]);
    assert_true(holdings_are_empty(holdings));
    assert_int_equal(holdings_bytes(holdings), 0);
    holdings_destroy(holdings);
}

struct race {
    struct holdings *holdings;
    _Atomic bool over;
    _Atomic size_t rounds;
    _Atomic size_t faults;
};

/* Slot 0 holds the whole prompt throughout. Slot 1 holds it only under odd identities. */
static void *keep_matching(void *context)
{
    struct race *race = context;
    uint32_t ids[500];
    for (uint32_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = i;

    struct buffer matches = {0};
    for (; !race->over; race->rounds++) {
        buffer_clear(&matches);
        holdings_match(race->holdings, &(struct token_prompt){ids, COUNT_OF(ids)}, &matches);
        const struct exact_match *found = (const void *)matches.data;
        size_t steady_tokens = 0;
        for (size_t i = 0; i < matches.length / sizeof *found; i++) {
            if (found[i].holder.slot == 0)
                steady_tokens += found[i].tokens;
            else
                race->faults += found[i].holder.identity % 2 == 0;
        }
        race->faults += steady_tokens != COUNT_OF(ids);
    }
    buffer_free(&matches);
    return NULL;
}

TEST(matches_stay_right_while_tables_grow_shrink_and_are_cleared)
{
    struct race race = {.holdings = holdings_create(64 * MIB)};
    struct block_set *steady = open_as(race.holdings, &plain, 0);
    struct block_set *changing = open_as(race.holdings, &plain, 1);
    put_range(steady, 0, 500);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_matching, &race), 0);
    for (uint64_t identity = 1; identity < 40 || race.rounds < 100; identity++) {
        block_set_clear(changing);
        block_set_bind(changing, (struct holder){1, identity});
        put_range(changing, identity % 2 ? 0 : 1000 * identity, 3000);
    }
    race.over = true;
    pthread_join(thread, NULL);

    assert_int_equal(race.faults, 0);
    block_set_close(steady);
    block_set_close(changing);
    holdings_destroy(race.holdings);
}

RUN_TESTS(CASE(a_match_ends_at_the_first_missing_or_unusable_block),
          CASE(each_scheme_cuts_the_prompt_its_own_way), CASE(a_set_for_every_target_fits),
          CASE(the_budget_holds_and_stale_blocks_make_way),
          CASE(a_growing_index_never_needs_more_than_64_bytes_a_block),
          CASE(random_changes_agree_with_a_naive_model),
          CASE(matches_stay_right_while_tables_grow_shrink_and_are_cleared))
