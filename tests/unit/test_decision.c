#include "unit.h"

#include "metrics/metrics.h"
#include "policy/decision.h"

static size_t count_lines(const char *start)
{
    struct buffer page = {0};
    metrics_expose(&(struct readings){0}, &page);
    size_t count = 0;
    for (struct slice rest = buffer_slice(&page); rest.length > 0;)
        count += slice_starts_with(slice_cut(&rest, '\n'), start);
    buffer_free(&page);
    return count;
}

TEST(no_input_can_make_more_than_540_series)
{
    size_t legal = 0;
    for (int algorithm = -2; algorithm < 40; algorithm++) {
        for (int kind = -2; kind < 10; kind++) {
            for (int reason = -2; reason < 40; reason++) {
                struct decision decision = {(enum algorithm)algorithm, (enum decision_kind)kind,
                                            (enum reason)reason};
                legal += decision_is_legal(decision);
                decision_count(decision);
            }
        }
    }

    size_t series = count_lines("vllm:routing_decisions_total{");
    assert_int_equal(series, legal + 1);
    assert_in_range(series, 2, 540);
}

TEST(an_illegal_triple_counts_as_unknown)
{
    metrics_reset();
    decision_count((struct decision){ALGORITHM_roundrobin, DECISION_PRIMARY, REASON_CACHE_HIT});
    assert_int_equal(count_lines("vllm:routing_decisions_total{"), 1);
    assert_int_equal(count_lines("vllm:routing_decisions_total{algorithm=\"unknown\","
                                 "decision=\"unknown\",reason=\"unknown\"} 1"),
                     1);
}

RUN_TESTS(CASE(no_input_can_make_more_than_540_series), CASE(an_illegal_triple_counts_as_unknown))
