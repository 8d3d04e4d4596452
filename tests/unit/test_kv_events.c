/* From an event's bytes to what a prompt then matches. Blocks have two tokens, but in samples. */
#include "unit.h"

#include "base/random.h"
#include "feeds/events/inventory.h"
#include "metrics/metrics.h"

#include <stdio.h>
#include <stdlib.h>

static struct inventory inventory;

static int set_up(void **state __attribute__((unused)))
{
    inventory = (struct inventory){.holdings = holdings_create(MIB), .seed = 5, .lifetime_s = 80};
    inventory_clear(&inventory);
    return 0;
}

static int tear_down(void **state __attribute__((unused)))
{
    inventory_clear(&inventory);
    assert_int_equal(holdings_bytes(inventory.holdings), 0);
    holdings_destroy(inventory.holdings);
    metrics_reset();
    return 0;
}

static bool apply_bytes(struct slice payload)
{
    struct kv_batch batch;
    kv_batch_read(&batch, 0, payload);
    bool cleared = inventory_apply(&inventory, &batch);
    kv_batch_free(&batch);
    return cleared;
}

/* Packs one value from [arrays], {maps}, integers, ~ for nil, words, and #words for binary. */
static const char *pack_text(const char *text, msgpack_sbuffer *out)
{
    msgpack_packer packer;
    msgpack_packer_init(&packer, out, msgpack_sbuffer_write);
    size_t length = strcspn(text, " ]}");

    if (*text == '[' || *text == '{') {
        bool is_map = *text++ == '{';
        msgpack_sbuffer items = {0};
        size_t count = 0;
        for (; *text != ']' && *text != '}'; count++)
            text = pack_text(text, &items);
        (is_map ? msgpack_pack_map : msgpack_pack_array)(&packer, is_map ? count / 2 : count);
        if (count)
            msgpack_sbuffer_write(out, items.data, items.size);
        msgpack_sbuffer_destroy(&items);
        length = 1;
    } else if (strchr("-0123456789", *text)) {
        msgpack_pack_int64(&packer, strtoll(text, NULL, 0));
    } else if (*text == '~') {
        msgpack_pack_nil(&packer);
    } else if (*text == '#') {
        msgpack_pack_bin_with_body(&packer, text + 1, length - 1);
    } else {
        msgpack_pack_str_with_body(&packer, text, length);
    }
    return text + length + strspn(text + length, " ");
}

static void apply(const char *events)
{
    char text[512];
    snprintf(text, sizeof text, "[1 [%s]]", events);
    msgpack_sbuffer payload = {0};
    pack_text(text, &payload);
    apply_bytes((struct slice){payload.data, payload.size});
    msgpack_sbuffer_destroy(&payload);
}

/* The longest match for the prompt first, first + 1, ... */
static uint32_t held_from(uint32_t first, const char *adapter, const char *salt)
{
    uint32_t ids[100];
    for (uint32_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = first + i;
    struct token_prompt prompt = {ids, COUNT_OF(ids), slice_of(adapter), slice_of(salt)};
    struct buffer matches = {0};
    holdings_match(inventory.holdings, &prompt, &matches);

    uint32_t longest = 0;
    const struct exact_match *found = (const void *)matches.data;
    for (size_t i = 0; i < matches.length / sizeof *found; i++)
        longest = MAX(longest, found[i].tokens);
    buffer_free(&matches);
    return longest;
}

static uint32_t held(void)
{
    return held_from(1, NULL, NULL);
}

static const char *const samples[] = {
    SAMPLES "/kv_events/vllm-0.35.0.msgpack",
    SAMPLES "/kv_events/vllm-0.23.0.msgpack",
    SAMPLES "/kv_events/sglang-1.0.1.msgpack",
};

static size_t read_sample(const char *path, char *bytes, size_t size)
{
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t length = fread(bytes, 1, size, file);
    fclose(file);
    assert_in_range(length, 1, size - 1);
    return length;
}

TEST(real_publishers_are_understood)
{
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        char bytes[4096];
        inventory_clear(&inventory);
        assert_true(
            apply_bytes((struct slice){bytes, read_sample(samples[i], bytes, sizeof bytes)}));
        assert_int_equal(held_from(0, NULL, NULL), 0);
        assert_int_equal(held_from(1000, NULL, NULL), 48);
        assert_int_equal(held_from(1000, NULL, "pepper"), 32);
        assert_int_equal(held_from(1000, "sql", NULL), 16);
        assert_int_equal(inventory_blocks(&inventory), 6);
        assert_true(inventory.complete);
    }
}

TEST(damaged_samples_do_no_harm)
{
    struct random random = {3};
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        char sample[4096];
        size_t length = read_sample(samples[i], sample, sizeof sample);
        for (size_t round = 0; round < 10000; round++) {
            char bytes[sizeof sample];
            memcpy(bytes, sample, length);
            bytes[random_next(&random) % length] = (char)random_next(&random);
            apply_bytes((struct slice){bytes, length});
        }
    }
}

TEST(every_form_of_hash_is_a_handle)
{
    apply("[BlockStored [-5 #..ABCDEFGH] 0 [1 2 3 4] 2]");
    apply("[BlockStored [7] 0x4142434445464748 [5 6] 2]");
    assert_int_equal(held(), 6);
    apply("[BlockRemoved [-5]]");
    assert_int_equal(held(), 0);
    apply("[BlockStored [-5] ~ [1 2] 2]");
    assert_int_equal(held(), 6);
}

TEST(a_store_without_its_parent_is_a_miss)
{
    apply("[BlockStored [2] 1 [1 2] 2]");
    assert_int_equal(inventory_blocks(&inventory), 0);
    assert_false(inventory.complete);
    apply("[AllBlocksCleared]");
    assert_true(inventory.complete);
}

TEST(sglang_has_its_salt_in_the_adapters_place_and_may_pair_tokens)
{
    apply("[BlockStored [1] ~ [[1 2] [2 3]] 2 ~ GPU pepper session]");
    assert_int_equal(held_from(1, NULL, "pepper"), 2);
    assert_int_equal(held_from(1, "pepper", NULL), 0);
}

TEST(a_salt_may_be_spelt_like_the_adapter)
{
    apply("[BlockStored [1 2] ~ [1 2 3 4] 2 9 GPU sql [[sql sql] [sql]]]");
    assert_int_equal(held_from(1, "sql", "sql"), 4);
    assert_int_equal(held_from(1, "sql", NULL), 0);
}

TEST(media_embeddings_and_nameless_adapters_match_nothing)
{
    apply("[BlockStored [1 2 3] ~ [1 2 3 4 5 6] 2 ~ GPU ~ [~ [[image 0]] ~]]");
    apply("[BlockStored [4] 3 [7 8] 2]");
    apply("[BlockStored [5] ~ [11 12] 2 ~ GPU ~ [[#digest]]] [BlockStored [6] ~ [11 12] 2 9]");
    assert_int_equal(held(), 2);
    assert_int_equal(held_from(11, NULL, NULL), 0);
    assert_true(inventory.complete);

    /* The same tokens as text are other blocks, and lead nowhere near the image's. */
    apply("[BlockStored [7] 1 [3 4] 2]");
    assert_int_equal(held(), 4);
}

TEST(a_block_lasts_while_any_copy_in_any_tier_does)
{
    apply("[BlockStored [1] ~ [1 2] 2] [BlockStored [1] ~ [1 2] 2 ~ GPU]");
    apply("[BlockStored [1 99] ~ [] 0 ~ CPU]");
    apply("[BlockRemoved [1] STORAGE] [BlockRemoved [1] GPU]");
    apply("[BlockRemoved [1] CPU] [BlockRemoved [1] CPU]");
    assert_int_equal(held(), 2);

    apply("{type BlockStored block_hashes [1] token_ids [] block_size 0 medium CPU ownership fs}");
    apply("[BlockRemoved [1] GPU] [BlockRemoved [1] CPU]");
    assert_int_equal(held(), 2);
    apply("{type BlockRemoved block_hashes [1] medium CPU ownership fs}");
    assert_int_equal(inventory_blocks(&inventory), 0);
}

TEST(only_groups_that_keep_the_whole_prefix_count)
{
    apply("[BlockStored [1 2] ~ [1 2 3 4] 2 ~ GPU ~ ~ 0 sliding_window 2]");
    apply("[BlockStored [2] ~ [1 2 3 4] 2 ~ GPU ~ ~ 2]");
    assert_int_equal(held(), 0);
    apply("[BlockStored [1 2] ~ [1 2 3 4] 2 ~ GPU ~ ~ 1 full_attention]");
    apply("[BlockRemoved [1 2] GPU 0] [BlockStored [2] ~ [] 0 ~ CPU ~ ~ 0]");
    assert_int_equal(held(), 4);
    apply("[BlockRemoved [2] GPU 1]");
    assert_int_equal(held(), 2);
}

TEST(partial_blocks_are_skipped_even_if_one_comes_first)
{
    apply("[BlockStored [9] ~ [1] 1] [BlockStored [1 2] ~ [1 2 3 4] 2] [BlockStored [3] 2 [5] 1]");
    assert_int_equal(held(), 4);
    assert_int_equal(inventory_blocks(&inventory), 2);
    assert_int_equal(inventory_block_tokens(&inventory), 2);
}

TEST(chunks_that_are_never_removed_have_their_own_chain_and_expire)
{
    apply("[BlockStored [11 12] ~ [1 2 3 4 5 6 7 8] 4 ~ cpu] [BlockStored [1] ~ [1 2] 2]");
    for (int now_s = 0; now_s <= 100; now_s++) {
        inventory_age(&inventory, now_s);
        assert_int_equal(held(), now_s < 90 ? 8 : 2);
    }
}

TEST(a_block_that_was_announced_twice_and_removed_once_expires)
{
    apply("[BlockStored [1 2] ~ [1 2 3 4] 2] [BlockStored [1 2] ~ [1 2 3 4] 2] [BlockRemoved [2]]");
    for (int now_s = 0; now_s <= 100; now_s++) {
        inventory_age(&inventory, now_s);
        assert_int_equal(held(), now_s < 90 ? 4 : 2);
    }
}

TEST(a_malformed_event_changes_nothing)
{
    static const char *const events[] = {
        "7",
        "[]",
        "{}",
        "[BlockStored]",
        "[BlockStored [1 x] ~ [1 2 3 4] 2]",
        "[BlockStored [1] x [1 2] 2]",
        "[BlockStored [1] ~ [1 []] 2]",
        "[BlockStored [1] ~ [1 2] -2]",
        "[BlockStored [1] ~ [1 2] 0x100000002]",
        "[BlockRemoved 1]",
    };
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        inventory_clear(&inventory);
        apply(events[i]);
        assert_int_equal(inventory_blocks(&inventory), 0);
        assert_false(inventory.complete);
    }
}

#define FRESH(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

RUN_TESTS(FRESH(real_publishers_are_understood), FRESH(damaged_samples_do_no_harm),
          FRESH(every_form_of_hash_is_a_handle), FRESH(a_store_without_its_parent_is_a_miss),
          FRESH(sglang_has_its_salt_in_the_adapters_place_and_may_pair_tokens),
          FRESH(a_salt_may_be_spelt_like_the_adapter),
          FRESH(media_embeddings_and_nameless_adapters_match_nothing),
          FRESH(a_block_lasts_while_any_copy_in_any_tier_does),
          FRESH(only_groups_that_keep_the_whole_prefix_count),
          FRESH(partial_blocks_are_skipped_even_if_one_comes_first),
          FRESH(chunks_that_are_never_removed_have_their_own_chain_and_expire),
          FRESH(a_block_that_was_announced_twice_and_removed_once_expires),
          FRESH(a_malformed_event_changes_nothing))
