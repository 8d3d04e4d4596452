/* Placement in a fleet too large to weigh whole. */
#include "unit.h"

#include "fleet/fleet.h"
#include "placement/placement.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    ENGINES = 500,
    BLOCKS = 8,
    BLOCK_TOKENS = 1000,
    LEASES_MAX = 2 * ENGINES
};

struct rig {
    struct options options;
    struct fleet *fleet;
    struct fleet_view *view;
    struct placer placer;
    struct explanation explanation;
    struct lease leases[LEASES_MAX];
};

static struct rig *create_rig(void)
{
    struct rig *rig = calloc(1, sizeof *rig);
    struct problem problem;
    assert_true(options_complete(&rig->options, &problem));
    rig->fleet = fleet_create(1000000);
    rig->placer.placement = placement_create(&rig->options);

    for (int i = 0; i < ENGINES; i++) {
        char text[32];
        struct url url;
        snprintf(text, sizeof text, "http://engine-%d", i);
        assert_true(url_parse(slice_of(text), &url, &problem));
        fleet_add(rig->fleet, &url, &problem)->healthy = true;
    }
    rig->view = fleet_view(rig->fleet);
    return rig;
}

static void destroy_rig(struct rig *rig)
{
    for (size_t i = 0; i < LEASES_MAX; i++)
        lease_return(&rig->leases[i], VERDICT_NONE, 1);
    placement_destroy(rig->placer.placement);
    placer_free(&rig->placer);
    fleet_view_release(rig->view);
    fleet_destroy(rig->fleet);
    options_free(&rig->options);
    free(rig);
}

/* Prompts of one family share all but their last block. The lease stays held. */
static struct target *send_prompt(struct rig *rig, uint64_t family, size_t number)
{
    struct key_block blocks[BLOCKS];
    for (uint32_t i = 0; i < BLOCKS; i++)
        blocks[i] = (struct key_block){hash_chain(family, i + 1 < BLOCKS ? i : BLOCKS + number), 0,
                                       (i + 1) * BLOCK_TOKENS};

    struct placement_request request = {
        .pool = &rig->view->everyone,
        .policy = &policy_least_delay,
        .key = &(struct routing_key){blocks, BLOCKS, BLOCKS},
        .streamed = true,
        .now_s = 1,
        .explanation = &rig->explanation,
    };
    assert_int_equal(place(&rig->placer, &request, &rig->leases[number]), PLACEMENT_MADE);
    return rig->leases[number].target;
}

static struct target *serve_prompt(struct rig *rig, uint64_t family, size_t number)
{
    struct target *target = send_prompt(rig, family, number);
    lease_return(&rig->leases[number], VERDICT_NONE, 1);
    return target;
}

TEST(a_prompt_returns_to_its_holder_though_few_are_weighed)
{
    struct rig *rig = create_rig();
    struct target *holders[100];
    for (size_t i = 0; i < COUNT_OF(holders); i++)
        holders[i] = serve_prompt(rig, i, 0);
    for (size_t i = 0; i < COUNT_OF(holders); i++)
        assert_ptr_equal(serve_prompt(rig, i, 1), holders[i]);

    assert_in_range(rig->explanation.candidate_count, 2, SHORTLIST_MAX);
    assert_int_equal(rig->explanation.excluded[EXCLUSION_NOT_SHORTLISTED],
                     ENGINES - rig->explanation.candidate_count);
    destroy_rig(rig);
}

TEST(an_earlier_holder_is_found_when_the_later_ones_have_gone)
{
    struct rig *rig = create_rig();
    struct target *holders[6];
    for (size_t i = 0; i < COUNT_OF(holders); i++) {
        holders[i] = serve_prompt(rig, 1, i);
        holders[i]->engine->drained = true;
    }
    holders[1]->engine->drained = false;
    assert_ptr_equal(serve_prompt(rig, 1, COUNT_OF(holders)), holders[1]);
    destroy_rig(rig);
}

TEST(a_burst_spreads_evenly)
{
    struct rig *rig = create_rig();
    for (size_t i = 0; i < LEASES_MAX; i++)
        assert_in_range(send_prompt(rig, i, i)->load.in_flight, 1, LEASES_MAX / ENGINES + 2);
    destroy_rig(rig);
}

TEST(the_last_healthy_engine_is_found)
{
    struct rig *rig = create_rig();
    for (size_t i = 1; i < ENGINES; i++)
        rig->view->engines[i]->healthy = false;
    assert_ptr_equal(serve_prompt(rig, 1, 0)->engine, rig->view->engines[0]);
    assert_int_equal(rig->explanation.excluded[EXCLUSION_UNHEALTHY], ENGINES - 1);
    destroy_rig(rig);
}

TEST(an_adapter_returns_to_the_engine_that_runs_it)
{
    struct rig *rig = create_rig();
    rig->view->everyone.model->is_adapter = true;
    for (size_t i = 0; i < ENGINES; i++) {
        rig->view->engines[i]->adapter_slots = 1;
        rig->view->engines[i]->listed_adapters = 2;
    }
    struct target *first = send_prompt(rig, 1, 0);
    lease_prefilled(&rig->leases[0], 1);
    assert_ptr_equal(send_prompt(rig, 2, 1), first);
    destroy_rig(rig);
}

RUN_TESTS(CASE(an_adapter_returns_to_the_engine_that_runs_it),
          CASE(a_prompt_returns_to_its_holder_though_few_are_weighed),
          CASE(an_earlier_holder_is_found_when_the_later_ones_have_gone),
          CASE(a_burst_spreads_evenly), CASE(the_last_healthy_engine_is_found))
