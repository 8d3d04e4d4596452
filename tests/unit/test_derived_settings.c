/* The derived settings stay right when a reload is applied, and when it is undone. */
#include "unit.h"

#include "config/changes.h"

#define STACK_FLAGS "--static-backends=http://engine", "--static-models=m"
#define SPLIT_FLAGS "--vllm-pd-disaggregation", "--prefill=http://a", "--decode=http://b"
#define LOAD(...) load((const char *const[]){__VA_ARGS__, NULL})

static struct options load(const char *const *arguments)
{
    int count = 0;
    while (arguments[count])
        count++;

    struct options options = {0};
    struct problem problem;
    assert_true(options_read_arguments(&options, count, arguments, &problem));
    assert_true(options_complete(&options, &problem));
    return options;
}

TEST(giving_an_option_its_default_value_takes_effect_and_can_be_undone)
{
    struct options live = LOAD(STACK_FLAGS);
    struct options fresh = LOAD(STACK_FLAGS, "--retry-max-retries=5");
    struct option_changes changes;
    struct problem problem;
    assert_true(options_compare(&live, &fresh, &changes, &problem));
    assert_false(live.retries_statuses);

    options_exchange(&live, &fresh, &changes);
    assert_true(live.retries_statuses);
    options_exchange(&live, &fresh, &changes);
    assert_false(live.retries_statuses);

    options_free_compared(&fresh, &changes);
    options_free(&live);
}

TEST(a_derived_name_follows_the_string_that_a_reload_borrows)
{
    struct options live = LOAD(SPLIT_FLAGS);
    struct options fresh = LOAD(SPLIT_FLAGS);
    struct option_changes changes;
    struct problem problem;
    assert_true(options_compare(&live, &fresh, &changes, &problem));
    assert_ptr_equal(fresh.connector_name, live.connector);

    options_free_compared(&fresh, &changes);
    options_free(&live);
}

RUN_TESTS(CASE(giving_an_option_its_default_value_takes_effect_and_can_be_undone),
          CASE(a_derived_name_follows_the_string_that_a_reload_borrows))
