/* What placement learns of speed, and whom it holds, with the clock in the test's hands. */
#include "unit.h"

#include "fleet/fleet.h"
#include "placement/peer_load.h"
#include "placement/placement.h"

#include <math.h>

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define OBJECTIVES WORDS("--ttft-objective=5", "--tpot-objective=100ms")

enum {
    REQUESTS_MAX = 600,
    TOKENS_PER_S = 10000
};

struct request {
    struct key_block block;
    bool streamed;
    struct hold hold;
    struct lease lease;
};

static struct scene {
    struct options options;
    struct fleet *fleet;
    struct fleet_view *view;
    struct placer placer;
    struct request requests[REQUESTS_MAX];
    size_t count;
    double now_s;
} scene;

static void clear_scene(void)
{
    for (size_t i = 0; i < scene.count; i++) {
        hold_release(&scene.requests[i].hold, &scene.placer.placement->lease_table);
        lease_return(&scene.requests[i].lease, VERDICT_NONE, scene.now_s);
    }
    fleet_view_release(scene.view);
    fleet_destroy(scene.fleet);
    placement_destroy(scene.placer.placement);
    placer_free(&scene.placer);
    options_free(&scene.options);
    memset(&scene, 0, sizeof scene);
}

static void set_scene(size_t engines, const char *const *flags)
{
    static const char *const urls[] = {"http://a.invalid", "http://b.invalid"};
    clear_scene();
    struct problem problem;
    for (; flags && *flags; flags++)
        assert_true(options_read_arguments(&scene.options, 1, flags, &problem));
    assert_true(options_read_arguments(&scene.options, 2, WORDS("--worker-urls", *urls), &problem));
    assert_true(options_complete(&scene.options, &problem));

    scene.fleet = fleet_create(1000000);
    for (size_t i = 0; i < engines; i++) {
        struct url url;
        assert_true(url_parse(slice_of(urls[i]), &url, &problem));
        fleet_add(scene.fleet, &url, &problem)->healthy = true;
    }
    scene.view = fleet_view(scene.fleet);
    scene.placer.placement = placement_create(&scene.options);
    scene.now_s = 1000;
}

static struct load *load_of(size_t engine)
{
    return &scene.view->everyone.targets[engine]->load;
}

/* Says whether it went. */
static bool try_placing(struct request *request)
{
    struct placement_request wanted = {
        .pool = &scene.view->everyone,
        .policy = &policy_least_delay,
        .key = &(struct routing_key){&request->block, 1, 1},
        .streamed = request->streamed,
        .now_s = scene.now_s,
        .hold = &request->hold,
    };
    return place(&scene.placer, &wanted, &request->lease) == PLACEMENT_MADE;
}

static struct request *arrive_as(uint32_t tokens, bool streamed)
{
    assert_true(scene.count < REQUESTS_MAX);
    struct request *request = &scene.requests[scene.count++];
    *request = (struct request){{scene.count, 0, tokens}, streamed};

    /* These requests have passed the scheduler's lines, and only their plans are tested. */
    request->hold =
        (struct hold){.arrived_s = scene.now_s, .reason = HOLD_PLANNED, .planned_s = scene.now_s};
    try_placing(request);
    return request;
}

static struct request *arrive(uint32_t tokens)
{
    return arrive_as(tokens, true);
}

static void prefill(struct request *request, double seconds)
{
    scene.now_s += seconds;
    lease_prefilled(&request->lease, scene.now_s);
}

static void decode(struct request *request, int tokens, double gap_s)
{
    for (; tokens > 0; tokens--)
        lease_decoded(&request->lease, 1, scene.now_s += gap_s);
}

static void finish(struct request *request)
{
    lease_return(&request->lease, VERDICT_SUCCESS, scene.now_s);
}

/* Serves one prompt on an idle fleet, and returns its engine. */
static size_t serve(double first_engine_s, double second_engine_s)
{
    struct request *request = arrive(TOKENS_PER_S);
    size_t engine = request->lease.target->slot;
    prefill(request, engine == 0 ? first_engine_s : second_engine_s);
    finish(request);
    return engine;
}

/* One engine, shown to make a token in 20 ms, or in `stall_s` during a prefill. */
static void set_timed_scene(double stall_s)
{
    set_scene(1, OBJECTIVES);
    struct request *reply = arrive(TOKENS_PER_S);
    prefill(reply, 1);
    decode(reply, 100, 0.02);
    struct request *other = arrive(100);
    decode(reply, 10, stall_s);
    finish(reply);
    finish(other);
}

TEST(time_spent_behind_other_prompts_is_not_slowness)
{
    set_scene(1, NULL);
    struct request *burst[] = {arrive(20000), arrive(3000), arrive(7000)};
    prefill(burst[0], 2);
    prefill(burst[1], 1);
    prefill(burst[2], 0);
    assert_true(fabs(load_of(0)->pace.token_s.value * TOKENS_PER_S - 1) < 1e-6);
}

TEST(unstreamed_prompts_drain_at_the_learnt_speed_or_by_a_later_first_token)
{
    set_scene(1, NULL);
    serve(10, 10);
    arrive_as(2000, false);
    arrive_as(4000, false);
    scene.now_s += 2.5;
    struct request *streamed = arrive(100);
    assert_int_equal(load_of(0)->backlog_tokens, 4100);
    prefill(streamed, 1);
    assert_int_equal(load_of(0)->backlog_tokens, 0);
}

TEST(an_unstreamed_reply_can_show_that_an_engine_is_fast_but_not_that_it_is_slow)
{
    set_scene(1, NULL);
    prefill(arrive_as(TOKENS_PER_S, false), 60);
    assert_true(load_of(0)->pace.token_s.evidence == 0);
    prefill(arrive_as(TOKENS_PER_S, false), 0.1);
    assert_true(fabs(load_of(0)->pace.token_s.value * TOKENS_PER_S - 0.1) < 1e-6);
}

static void set_peer_backlog(uint32_t tokens)
{
    struct peer_load load = {1, tokens > 0, tokens};
    peer_set_load(&scene.placer.placement->lease_table, scene.view->everyone.targets[0], load,
                  scene.now_s);
}

TEST(time_spent_behind_another_replicas_prompt_is_not_slowness)
{
    set_scene(1, NULL);
    set_peer_backlog(30000);
    struct request *ends_with_it = arrive(10000);
    struct request *ends_later = arrive(10000);
    prefill(ends_with_it, 4);
    set_peer_backlog(0);
    prefill(ends_later, 1);
    assert_true(load_of(0)->pace.token_s.evidence == 0);

    prefill(arrive(10000), 1);
    assert_true(fabs(load_of(0)->pace.token_s.value * TOKENS_PER_S - 1) < 1e-6);
}

TEST(a_reply_that_another_replicas_prompt_stalls_is_not_slow)
{
    set_scene(1, OBJECTIVES);
    struct request *request = arrive(100);
    prefill(request, 0.01);
    decode(request, 100, 0.02);
    set_peer_backlog(30000);
    decode(request, 10, 0.3);
    lease_return(&request->lease, VERDICT_SUCCESS, scene.now_s);
    assert_true(fabs(load_of(0)->pace.step_s.value - 0.02) < 1e-6);
    assert_true(fabs(load_of(0)->pace.stall_s.value - 0.3) < 1e-6);
}

TEST(a_freak_timing_moves_little)
{
    set_scene(1, NULL);
    for (int i = 0; i < 30; i++)
        serve(1, 1);
    serve(500, 500);
    assert_true(load_of(0)->pace.token_s.value * TOKENS_PER_S < 1.05);
}

TEST(engines_that_are_nearly_alike_still_take_turns)
{
    set_scene(2, NULL);
    for (size_t i = 0; i < 100; i++)
        assert_int_equal(serve(1, 1.1), i % 2);
}

TEST(an_engine_that_was_slow_is_avoided_and_later_tried_again)
{
    set_scene(2, NULL);
    size_t served = 0;
    for (int i = 0; i < 100; i++)
        served += serve(1, 30);
    assert_int_equal(served, 1);

    for (int i = 0; i < 300; i++)
        serve(1, 1);
    assert_int_equal(serve(1, 1) + serve(1, 1), 1);
}

TEST(the_held_request_with_least_slack_goes_first)
{
    set_scene(1, WORDS("--ttft-objective=5"));
    struct request *first = arrive(TOKENS_PER_S);
    struct request *shorter = arrive(5000);
    struct request *longer = arrive(20000);
    assert_true(!shorter->lease.target && !longer->lease.target);

    prefill(first, 1);
    assert_false(try_placing(shorter));
    assert_true(try_placing(longer));
}

TEST(a_hold_ends_while_the_objective_can_still_be_met)
{
    set_timed_scene(0.2);
    struct request *held = arrive(TOKENS_PER_S);
    prefill(held, 1);

    /* Brief prompts keep the engine busy for ever. */
    struct request *brief = arrive(1000);
    for (held = arrive(TOKENS_PER_S); !held->lease.target; try_placing(held)) {
        assert_true(held->hold.until_s > scene.now_s);
        scene.now_s = held->hold.until_s;
        finish(brief);
        brief = arrive(1000);
    }
    assert_in_range(1000 * (scene.now_s - held->hold.arrived_s), 3000, 3900);
}

TEST(only_so_many_are_held_for_one_engine)
{
    set_scene(1, WORDS("--ttft-objective=100"));
    arrive(100);
    size_t held = 0;
    for (int i = 0; i < 12; i++)
        held += !arrive(100000)->lease.target;
    assert_int_equal(held, PLANNED_MAX);
}

TEST(a_long_prefill_pauses_for_young_replies_until_they_have_slack)
{
    set_timed_scene(0.2);
    struct request *young = arrive(100);
    prefill(young, 0.02);
    struct request *held = arrive(20000);
    assert_null(held->lease.target);
    decode(young, 25, 0.02);
    assert_true(try_placing(held));
}

TEST(there_is_no_pause_on_an_engine_whose_stalls_meet_the_objective)
{
    set_timed_scene(0.09);
    prefill(arrive(100), 0.02);
    assert_non_null(arrive(20000)->lease.target);
}

TEST(a_request_with_no_time_to_spare_still_leaves_the_one_ahead_a_pause)
{
    set_timed_scene(0.2);
    struct request *ahead = arrive(26000);
    struct request *held = arrive(20000);
    assert_null(held->lease.target);

    prefill(ahead, 2.6);
    assert_false(try_placing(held));
    decode(ahead, 19, 0.02);
    assert_true(try_placing(held));
}

TEST(there_is_no_pause_for_a_reply_whose_first_token_was_late)
{
    set_timed_scene(0.2);
    prefill(arrive(60000), 6);
    assert_non_null(arrive(20000)->lease.target);
}

TEST(a_request_with_no_time_to_spare_does_not_wait_out_another_replicas_prompts)
{
    set_scene(1, OBJECTIVES);
    arrive(12000);
    set_peer_backlog(12000);
    assert_null(arrive(12000)->lease.target);
    assert_non_null(arrive(30000)->lease.target);
}

TEST(no_hold_outlasts_two_objectives)
{
    set_scene(1, OBJECTIVES);
    arrive(900000);
    struct request *held = arrive(TOKENS_PER_S);
    while (!held->lease.target) {
        scene.now_s = held->hold.until_s;
        try_placing(held);
    }
    assert_true(scene.now_s == held->hold.arrived_s + 10);
}

TEST(the_part_of_a_prefill_that_is_done_is_no_wait)
{
    set_scene(2, NULL);
    struct request *nearly_done = arrive(36000);
    scene.now_s += 2.9;
    arrive(30000);
    assert_ptr_equal(arrive(100)->lease.target, nearly_done->lease.target);
}

/* One engine prefills for five seconds, and then the other for a moment. Who gets the next? */
static bool long_prefiller_is_chosen_after(double break_s)
{
    set_scene(2, NULL);
    struct request *long_one = arrive(60000);
    struct target *long_prefiller = long_one->lease.target;
    prefill(long_one, 5);
    finish(long_one);
    finish(arrive(100));
    scene.now_s += break_s;
    return arrive(100)->lease.target == long_prefiller;
}

TEST(an_engine_is_spared_after_a_long_prefill_until_it_has_had_a_break)
{
    assert_false(long_prefiller_is_chosen_after(1));
    assert_true(long_prefiller_is_chosen_after(3));
}

/* A request that has yet to pass the scheduler's lines, where conversations are worth keeping. */
static struct request *arrive_cold(void)
{
    assert_true(scene.count < REQUESTS_MAX);
    struct request *request = &scene.requests[scene.count++];
    *request = (struct request){{scene.count, 0, 4 * TOKENS_PER_S}, true, {scene.now_s}};
    scene.view->everyone.model->traffic.keep_s = 60;
    if (try_placing(request))
        prefill(request, 4);
    return request;
}

/* One engine, whose cache is full of requests that never end. */
static void set_full_scene(void)
{
    set_scene(1, NULL);
    scene.view->everyone.targets[0]->capacity.source = SIZE_SCRAPED;
    while (arrive_cold()->hold.reason != HOLD_CACHE)
        continue;
}

static double cold_prompts_sent_by_one_of(uint32_t replicas)
{
    set_full_scene();
    scene.placer.placement->lease_table.busy_peers = replicas - 1;
    double sent = 0;
    for (double end_s = scene.now_s + 1000; scene.now_s < end_s; scene.now_s += 2)
        sent += arrive_cold()->hold.reason == HOLD_NONE;
    return sent;
}

TEST(replicas_together_send_as_many_cold_prompts_without_room_as_one_router)
{
    double alone = cold_prompts_sent_by_one_of(1);
    assert_true(alone > 40);
    assert_true(fabs(3 * cold_prompts_sent_by_one_of(3) / alone - 1) < 0.15);
}

static bool newer_cold_prompt_goes_first(void)
{
    const struct hold *older = &arrive_cold()->hold;
    scene.now_s += 1;
    const struct hold *newer = &arrive_cold()->hold;
    assert_true(older->reason == HOLD_CACHE && newer->reason == HOLD_CACHE);
    return newer->turn < older->turn;
}

TEST(the_line_for_cache_room_goes_newest_first_only_while_clients_time_out)
{
    set_full_scene();
    assert_false(newer_cold_prompt_goes_first());

    for (int i = 0; i < 8; i++)
        lease_table_note_departure(&scene.placer.placement->lease_table, scene.view->everyone.model,
                                   &(struct lease){0}, 30, scene.now_s);
    assert_true(newer_cold_prompt_goes_first());
}

RUN_TESTS(CASE(time_spent_behind_other_prompts_is_not_slowness),
          CASE(unstreamed_prompts_drain_at_the_learnt_speed_or_by_a_later_first_token),
          CASE(an_unstreamed_reply_can_show_that_an_engine_is_fast_but_not_that_it_is_slow),
          CASE(time_spent_behind_another_replicas_prompt_is_not_slowness),
          CASE(a_reply_that_another_replicas_prompt_stalls_is_not_slow),
          CASE(a_freak_timing_moves_little), CASE(engines_that_are_nearly_alike_still_take_turns),
          CASE(an_engine_that_was_slow_is_avoided_and_later_tried_again),
          CASE(the_held_request_with_least_slack_goes_first),
          CASE(a_hold_ends_while_the_objective_can_still_be_met),
          CASE(only_so_many_are_held_for_one_engine),
          CASE(a_long_prefill_pauses_for_young_replies_until_they_have_slack),
          CASE(there_is_no_pause_on_an_engine_whose_stalls_meet_the_objective),
          CASE(a_request_with_no_time_to_spare_still_leaves_the_one_ahead_a_pause),
          CASE(there_is_no_pause_for_a_reply_whose_first_token_was_late),
          CASE(a_request_with_no_time_to_spare_does_not_wait_out_another_replicas_prompts),
          CASE(no_hold_outlasts_two_objectives),
          CASE(the_part_of_a_prefill_that_is_done_is_no_wait),
          CASE(an_engine_is_spared_after_a_long_prefill_until_it_has_had_a_break),
          CASE(replicas_together_send_as_many_cold_prompts_without_room_as_one_router),
          CASE(the_line_for_cache_room_goes_newest_first_only_while_clients_time_out))
