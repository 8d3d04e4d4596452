/* The order of waiting, and what placement learns of pauses, timeouts and long prompts. */
#include "unit.h"

#include "placement/pace.h"
#include "placement/patience.h"
#include "placement/reuse_pauses.h"
#include "scheduler/flows.h"

#include <math.h>

static const struct flow_key line = {FLOW_MODEL, .hold = HOLD_BUSY};
static struct flows flows;

static void ignore_wake(struct waiter *waiter)
{
    (void)waiter;
}

static void join(struct waiter *waiter, struct share *share, double turn)
{
    *waiter = (struct waiter){.wake = ignore_wake};
    assert_true(flows_join(&flows, waiter, &line, share, turn));
    flows_await(&flows, waiter, AWAITED_TURN);
}

TEST(the_least_served_share_goes_first_and_only_the_first_is_woken)
{
    struct share flood;
    struct share calm;
    struct waiter waiters[3];
    flows_init(&flows);
    share_init(&flood, 1);
    share_init(&calm, 1);
    join(&waiters[0], &flood, 2);
    join(&waiters[1], &flood, 1);
    join(&waiters[2], &calm, 9);
    assert_ptr_equal(flows_first(&flows, &line), &waiters[1]);
    assert_ptr_equal(flows_longest_lane(&flows, &line)->share, &flood);

    flood.service = 100;
    flows_follow_service(&flows, &flood);
    assert_true(waiters[2].is_woken && !waiters[1].is_woken && !waiters[0].is_woken);

    flows_change_turn(&flows, &waiters[1], 3);
    flows_leave(&flows, &waiters[2]);
    assert_true(waiters[0].is_woken && !waiters[1].is_woken);
    flows_leave(&flows, &waiters[0]);
    flows_leave(&flows, &waiters[1]);
    assert_null(flows_first(&flows, &line));
}

TEST(an_idle_share_saves_a_minute_of_service_and_a_flood_only_seconds)
{
    struct sharing sharing = {0};
    struct share busy;
    struct share idle;
    share_init(&busy, 1);
    share_init(&idle, 1);
    for (int second = 1; second <= 100; second++) {
        busy.service = 1000.0 * second;
        sharing_note_turn(&sharing, &busy, second);
    }
    assert_in_range(sharing_service(&sharing, &idle), 39000, 70000);
    sharing_note_flood(&sharing, &idle);
    assert_in_range(sharing_service(&sharing, &idle), 94000, 99000);
}

/* Of a hundred prompts, this many return after that pause. */
static double keep_s_for(int returning, double pause_s)
{
    struct reuse_pauses pauses = {0};
    for (int i = 0; i < 100; i++) {
        pauses_note_end(&pauses, 1000, 1e6);
        if (i < returning)
            pauses_note_return(&pauses, 1000, pause_s);
    }
    return pauses_keep_s(&pauses, 80);
}

TEST(blocks_are_kept_for_as_long_as_most_of_them_return_soon)
{
    assert_in_range(10 * keep_s_for(90, 10), 100, 130);
    assert_in_range(1000 * keep_s_for(90, 0.5), 500, 650);
    assert_true(keep_s_for(30, 10) == 0);
    assert_true(keep_s_for(90, 300) == 0);
    assert_true(keep_s_for(90, -INFINITY) == 0);
}

TEST(only_departures_after_much_the_same_time_are_a_timeout)
{
    struct patience people = {0};
    struct patience programs = {0};
    for (int i = 1; i <= 12; i++) {
        patience_note_departure(&people, pow(1.5, i % 7), 100 + i);
        patience_note_departure(&programs, i % 4 == 0 ? 1 : 8 + 0.01 * i, 100 + i);
    }
    assert_true(patience_s(&people, 113) == 0);
    assert_in_range(10 * patience_s(&programs, 113), 79, 82);
    assert_true(patience_s(&programs, 300) == 0);
}

static double learnt_length_weight(double true_weight)
{
    struct traffic traffic = {0};
    for (int i = 0; i < 200; i++) {
        double tokens = 10000 + 9000 * (i % 13);
        pace_learn_length(&traffic, 0, tokens, tokens * (1 + true_weight * tokens / 2) / 12000);
    }
    return traffic.length_weight;
}

TEST(the_cost_of_length_is_learnt_and_not_imagined)
{
    assert_in_range(1 / learnt_length_weight(1.0 / 65000), 60000, 72000);
    assert_true(learnt_length_weight(0) < 1e-9);
}

RUN_TESTS(CASE(the_least_served_share_goes_first_and_only_the_first_is_woken),
          CASE(an_idle_share_saves_a_minute_of_service_and_a_flood_only_seconds),
          CASE(blocks_are_kept_for_as_long_as_most_of_them_return_soon),
          CASE(only_departures_after_much_the_same_time_are_a_timeout),
          CASE(the_cost_of_length_is_learnt_and_not_imagined))
