#include "unit.h"

#include "fleet/fleet.h"

#include <stdio.h>

static struct engine *add_engine(struct fleet *fleet)
{
    struct url url;
    struct problem problem;
    assert_true(url_parse(SLICE("http://engine"), &url, &problem));
    return fleet_add(fleet, &url, &problem);
}

static void list_only(struct engine *engine, const char *name, bool is_adapter)
{
    fleet_learn_models(engine, &(struct listed_model){slice_of(name), SLICE("{}"), is_adapter}, 1);
}

static void list_in_turn(struct engine *engine, int count, bool are_adapters)
{
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "model-%d", i);
        list_only(engine, name, are_adapters);
    }
}

/* The number of targets that serve it, or -1 if the name is not known. */
static int count_servers(struct fleet *fleet, const char *name)
{
    struct fleet_view *view = fleet_view(fleet);
    const struct pool *pool = fleet_view_find(view, slice_of(name));
    int count = pool ? (int)pool->count : -1;
    fleet_view_release(view);
    return count;
}

TEST(the_adapter_that_has_been_gone_longest_makes_room)
{
    struct fleet *fleet = fleet_create(1000);
    struct engine *engine = add_engine(fleet);
    list_only(engine, "scaled-to-zero", false);
    list_in_turn(engine, MODELS_MAX - 1, true);
    list_only(engine, "model-0", true);
    list_only(engine, "newest", true);

    assert_int_equal(count_servers(fleet, "newest"), 1);
    assert_int_equal(count_servers(fleet, "model-1"), -1);
    assert_int_equal(count_servers(fleet, "model-0"), 0);
    assert_int_equal(count_servers(fleet, "model-2"), 0);
    assert_int_equal(count_servers(fleet, "scaled-to-zero"), 0);
    fleet_destroy(fleet);
}

TEST(a_forgotten_name_lasts_as_long_as_a_view_of_it)
{
    struct fleet *fleet = fleet_create(1000);
    struct engine *engine = add_engine(fleet);
    list_only(engine, "oldest", false);
    struct fleet_view *view = fleet_view(fleet);
    list_in_turn(engine, MODELS_MAX, false);

    assert_int_equal(count_servers(fleet, "oldest"), -1);
    const struct model *model = fleet_view_find(view, SLICE("oldest"))->model;
    assert_int_equal(model->references, 1);
    assert_string_equal(model->name, "oldest");
    fleet_view_release(view);
    fleet_destroy(fleet);
}

TEST(served_and_expected_names_are_never_forgotten)
{
    struct fleet *fleet = fleet_create(1000);
    struct engine *engine = add_engine(fleet);
    struct problem problem;
    assert_true(fleet_declare_model(engine, SLICE("served"), &problem));
    for (int i = 1; i < MODELS_MAX; i++) {
        char name[32];
        snprintf(name, sizeof name, "model-%d", i);
        assert_true(fleet_expect_model(fleet, slice_of(name), &problem));
    }
    assert_false(fleet_expect_model(fleet, SLICE("late"), &problem));

    fleet_remove(engine);
    assert_true(fleet_expect_model(fleet, SLICE("late"), &problem));
    assert_int_equal(count_servers(fleet, "served"), -1);
    fleet_destroy(fleet);
}

RUN_TESTS(CASE(the_adapter_that_has_been_gone_longest_makes_room),
          CASE(a_forgotten_name_lasts_as_long_as_a_view_of_it),
          CASE(served_and_expected_names_are_never_forgotten))
