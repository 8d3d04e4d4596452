/* Placement before engines whose caches are exact LRU lists of whole prompts. */
#include "unit.h"

#include "fleet/fleet.h"
#include "placement/correction.h"
#include "placement/placement.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    ENGINES = 4,
    BLOCKS = 4,
    PROMPT_TOKENS = 2000,
    CHATS = 2000,
    HELD_PROMPTS = 100,
    TRUE_TOKENS = HELD_PROMPTS * PROMPT_TOKENS,
    REQUESTS_PER_SCRAPE = 50,
};

enum report {
    REPORT_USAGE,
    REPORT_COUNTERS,
};

struct lru_engine {
    uint64_t chats[HELD_PROMPTS]; /* The most recent first. */
    double hits;
    double queries;
};

struct rig {
    struct options options;
    struct fleet *fleet;
    struct fleet_view *view;
    struct placer placer;
    struct random random;
    struct lru_engine engines[ENGINES];
    enum report report;
    int uniform_chats;       /* If not zero, there are this many chats, all equally likely. */
    double stray_miss_share; /* Of hits, which are reported as misses all the same. */
    bool skips_cache;
};

static struct target *target_at(const struct rig *rig, size_t position)
{
    return rig->view->everyone.targets[position];
}

static struct rig *create_rig(struct stated_size size, enum report report)
{
    struct rig *rig = calloc(1, sizeof *rig);
    struct problem problem;
    assert_true(options_complete(&rig->options, &problem));
    rig->fleet = fleet_create(1);
    rig->placer.placement = placement_create(&rig->options);
    rig->report = report;

    for (int i = 0; i < ENGINES; i++) {
        char text[32];
        struct url url;
        snprintf(text, sizeof text, "http://engine-%d", i);
        assert_true(url_parse(slice_of(text), &url, &problem));
        struct engine *engine = fleet_add(rig->fleet, &url, &problem);
        engine->healthy = true;
        engine->targets[0]->compares_counters = report == REPORT_COUNTERS;
        capacity_state(&engine->targets[0]->capacity, size);
    }
    rig->view = fleet_view(rig->fleet);
    return rig;
}

static void destroy_rig(struct rig *rig)
{
    placement_destroy(rig->placer.placement);
    placer_free(&rig->placer);
    fleet_view_release(rig->view);
    fleet_destroy(rig->fleet);
    options_free(&rig->options);
    free(rig);
}

static void place_chat(struct rig *rig, const struct pool *pool, uint64_t chat, struct lease *lease,
                       struct explanation *explanation)
{
    struct key_block blocks[BLOCKS];
    for (uint32_t i = 0; i < BLOCKS; i++)
        blocks[i] = (struct key_block){hash_chain(chat, i), 0, (i + 1) * PROMPT_TOKENS / BLOCKS};
    struct placement_request request = {
        .pool = pool,
        .policy = &policy_least_delay,
        .key = &(struct routing_key){blocks, BLOCKS, 1, .skips_cache = rig->skips_cache},
        .streamed = true,
        .now_s = 1,
        .explanation = explanation,
        .is_dry_run = explanation != NULL,
    };
    assert_int_equal(place(&rig->placer, &request, lease), PLACEMENT_MADE);
}

static bool use(struct lru_engine *engine, uint64_t chat)
{
    size_t depth = 0;
    while (depth < HELD_PROMPTS - 1 && engine->chats[depth] != chat)
        depth++;
    bool is_hit = engine->chats[depth] == chat;
    memmove(engine->chats + 1, engine->chats, depth * sizeof chat);
    engine->chats[0] = chat;
    return is_hit;
}

static void serve(struct rig *rig, uint64_t chat)
{
    struct lease lease = {0};
    place_chat(rig, &rig->view->everyone, chat, &lease, NULL);
    struct lru_engine *engine = &rig->engines[lease.target->slot];
    bool is_hit = use(engine, chat) && random_fraction(&rig->random) >= rig->stray_miss_share;
    uint32_t block_tokens = MAX(lease.target->block_tokens, 1);
    uint32_t cached_tokens = is_hit ? PROMPT_TOKENS / block_tokens * block_tokens : 0;
    engine->hits += cached_tokens;
    engine->queries += PROMPT_TOKENS;
    correct_cache_size(&lease, PROMPT_TOKENS, rig->report == REPORT_USAGE ? &cached_tokens : NULL);
    lease_return(&lease, VERDICT_NONE, 1);
}

/* Unless they are uniform, some chats return far more often than others. */
static void run(struct rig *rig, int requests)
{
    for (int sent = 1; sent <= requests; sent++) {
        double skewed = random_fraction(&rig->random) * random_fraction(&rig->random);
        double uniform = random_fraction(&rig->random) * rig->uniform_chats;
        serve(rig, 1 + (uint64_t)(rig->uniform_chats > 0 ? uniform : skewed * skewed * CHATS));
        for (size_t i = 0; i < ENGINES; i++) {
            if (rig->report == REPORT_COUNTERS && sent % REQUESTS_PER_SCRAPE == 0)
                capacity_compare_counters(&target_at(rig, i)->capacity, rig->engines[i].hits,
                                          rig->engines[i].queries);
        }
    }
}

static void assert_sizes_within(const struct rig *rig, double factor)
{
    for (size_t i = 0; i < ENGINES; i++)
        assert_in_range(target_at(rig, i)->capacity.tokens, (uint64_t)(TRUE_TOKENS / factor),
                        (uint64_t)(TRUE_TOKENS * factor));
}

TEST(cached_tokens_correct_a_size_in_either_direction)
{
    const enum size_source sources[] = {SIZE_ASSUMED, SIZE_GIVEN, SIZE_SCRAPED};
    const double factors[] = {0.02, 0.25, 4, 100};
    for (size_t source = 0; source < COUNT_OF(sources); source++) {
        for (size_t i = 0; i < COUNT_OF(factors); i++) {
            struct stated_size size = {factors[i] * TRUE_TOKENS, .source = sources[source]};
            struct rig *rig = create_rig(size, REPORT_USAGE);
            run(rig, 3000);
            assert_sizes_within(rig, 1.3);
            assert_int_equal(target_at(rig, 0)->capacity.source, SIZE_OBSERVED);
            destroy_rig(rig);
        }
    }
}

TEST(counters_correct_a_size_where_replies_give_no_count)
{
    const double factors[] = {0.02, 100};
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        struct rig *rig =
            create_rig((struct stated_size){factors[i] * TRUE_TOKENS}, REPORT_COUNTERS);
        rig->uniform_chats = 2 * ENGINES * HELD_PROMPTS;
        run(rig, 6000);
        assert_sizes_within(rig, 2);
        destroy_rig(rig);
    }
}

TEST(a_right_size_survives_misses_that_have_other_causes)
{
    for (enum report report = REPORT_USAGE; report <= REPORT_COUNTERS; report++) {
        struct rig *rig =
            create_rig((struct stated_size){TRUE_TOKENS, .source = SIZE_SCRAPED}, report);
        rig->stray_miss_share = 0.1;
        for (int round = 0; round < 100; round++) {
            run(rig, 100);
            assert_sizes_within(rig, 1.5);
        }
        destroy_rig(rig);
    }
}

TEST(the_part_of_a_prompt_that_fills_no_block_is_no_miss)
{
    for (enum report report = REPORT_USAGE; report <= REPORT_COUNTERS; report++) {
        struct rig *rig =
            create_rig((struct stated_size){TRUE_TOKENS, .source = SIZE_SCRAPED}, report);
        for (size_t i = 0; i < ENGINES; i++)
            target_at(rig, i)->block_tokens = 700;
        rig->uniform_chats = HELD_PROMPTS / 2;
        run(rig, 3000);
        assert_sizes_within(rig, 1);
        destroy_rig(rig);
    }
}

TEST(a_size_recovers_from_a_spell_without_hits)
{
    struct rig *rig =
        create_rig((struct stated_size){TRUE_TOKENS, .source = SIZE_SCRAPED}, REPORT_USAGE);
    rig->stray_miss_share = 1;
    run(rig, 2000);
    assert_true(target_at(rig, 0)->capacity.tokens < TRUE_TOKENS / 10);
    rig->stray_miss_share = 0;
    run(rig, 2000);
    assert_sizes_within(rig, 1.3);
    destroy_rig(rig);
}

TEST(prompts_that_the_engine_does_not_look_up_say_nothing_of_its_size)
{
    for (enum report report = REPORT_USAGE; report <= REPORT_COUNTERS; report++) {
        struct rig *rig =
            create_rig((struct stated_size){TRUE_TOKENS, .source = SIZE_SCRAPED}, report);
        rig->skips_cache = true;
        rig->stray_miss_share = 1;
        run(rig, 2000);
        assert_sizes_within(rig, 1);
        destroy_rig(rig);
    }
}

TEST(counters_that_include_other_clients_prompts_are_ignored)
{
    const double queries[] = {1, 3};
    for (size_t i = 0; i < COUNT_OF(queries); i++) {
        struct capacity capacity = {0};
        capacity_init(&capacity, 1000000);
        for (int sent = 0; sent < 50; sent++)
            capacity_note_sent(&capacity, (struct sent_prompt){1000, 0, 1000, 50000});
        capacity_compare_counters(&capacity, 0, queries[i] * 50000);
        assert_int_equal(capacity.tokens <= 50000, queries[i] == 1);
    }
}

TEST(a_correction_lasts_until_another_size_is_stated)
{
    struct capacity capacity = {0};
    capacity_init(&capacity, 1);
    struct stated_size size = {20000, 20000, .source = SIZE_SCRAPED};
    capacity_state(&capacity, size);
    capacity_vote(&capacity, 90000, true);
    assert_int_equal(capacity.tokens, 20000);
    capacity_vote(&capacity, 90000, true);
    capacity_state(&capacity, size);
    assert_in_range(capacity.tokens, 90000, 110000);
    assert_false(capacity_is_measured(&capacity));

    size.tokens = 40000;
    capacity_state(&capacity, size);
    assert_int_equal(capacity.tokens, 40000);
    assert_true(capacity_is_measured(&capacity));
}

TEST(each_slower_tier_costs_more_and_all_cost_less_than_a_miss)
{
    struct stated_size size = {TRUE_TOKENS, 5 * PROMPT_TOKENS, 20 * PROMPT_TOKENS, SIZE_SCRAPED};
    struct rig *rig = create_rig(size, REPORT_USAGE);
    struct pool one = pool_narrow(&rig->view->everyone, target_at(rig, 0)->engine);
    struct lease lease = {0};
    for (uint64_t chat = 200; chat > 0; chat--) {
        place_chat(rig, &one, chat, &lease, NULL);
        lease_return(&lease, VERDICT_NONE, 1);
    }

    const uint64_t chats[] = {2, 10, 50, 150}; /* On the GPU, the host and a disk, and evicted. */
    double costs_s[COUNT_OF(chats)];
    for (size_t i = 0; i < COUNT_OF(chats); i++) {
        struct explanation explanation;
        place_chat(rig, &one, chats[i], &lease, &explanation);
        costs_s[i] = explanation.weighed[0].cost_s;
        assert_true(i == 0 || costs_s[i] > costs_s[i - 1]);
    }
    assert_true(costs_s[2] - costs_s[0] < (costs_s[3] - costs_s[0]) / 2);
    destroy_rig(rig);
}

RUN_TESTS(CASE(cached_tokens_correct_a_size_in_either_direction),
          CASE(counters_correct_a_size_where_replies_give_no_count),
          CASE(a_right_size_survives_misses_that_have_other_causes),
          CASE(the_part_of_a_prompt_that_fills_no_block_is_no_miss),
          CASE(a_size_recovers_from_a_spell_without_hits),
          CASE(prompts_that_the_engine_does_not_look_up_say_nothing_of_its_size),
          CASE(counters_that_include_other_clients_prompts_are_ignored),
          CASE(a_correction_lasts_until_another_size_is_stated),
          CASE(each_slower_tier_costs_more_and_all_cost_less_than_a_miss))
