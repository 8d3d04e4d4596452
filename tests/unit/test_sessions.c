#include "unit.h"

#include "placement/sessions.h"

static const struct target first = {.joined = 1, .slot = 0};
static const struct target second = {.joined = 2, .slot = 1};

#define KEY(...) (&(struct binding_key){__VA_ARGS__})

TEST(finishing_ends_every_binding_of_one_session)
{
    struct sessions *sessions = sessions_create();
    sessions_bind(sessions, KEY(7, .role = ROLE_PREFILL), &first, 0);
    sessions_bind(sessions, KEY(7, .role = ROLE_DECODE), &second, 0);
    sessions_bind(sessions, KEY(9, .role = ROLE_DECODE), &second, 0);
    assert_int_equal(sessions_find(sessions, KEY(7, .role = ROLE_PREFILL)), first.joined);

    sessions_finish(sessions, 7);
    assert_int_equal(sessions_count(sessions, &first), 0);
    assert_int_equal(sessions_count(sessions, &second), 1);
    sessions_destroy(sessions);
}

TEST(use_puts_off_expiry)
{
    struct sessions *sessions = sessions_create();
    sessions_bind(sessions, KEY(7), &first, 1);
    sessions_bind(sessions, KEY(9), &first, 2);
    sessions_bind(sessions, KEY(7), &first, 4);

    sessions_expire(sessions, 3);
    assert_int_equal(sessions_find(sessions, KEY(7)), first.joined);
    assert_int_equal(sessions_find(sessions, KEY(9)), 0);
    assert_int_equal(sessions_count(sessions, &first), 1);
    sessions_destroy(sessions);
}

TEST(a_target_inherits_nothing_with_its_slot)
{
    static const struct target heir = {.joined = 3, .slot = 0};
    struct sessions *sessions = sessions_create();
    sessions_bind(sessions, KEY(7), &first, 0);
    assert_int_equal(sessions_count(sessions, &heir), 0);

    sessions_bind(sessions, KEY(9), &heir, 0);
    sessions_finish(sessions, 7);
    assert_int_equal(sessions_count(sessions, &heir), 1);
    sessions_destroy(sessions);
}

TEST(a_full_table_forgets_the_longest_idle)
{
    struct sessions *sessions = sessions_create();
    for (uint64_t id = 1; id <= BINDINGS_MAX + 1; id++)
        sessions_bind(sessions, KEY(id), &first, 0);

    assert_int_equal(sessions_count(sessions, &first), BINDINGS_MAX);
    assert_int_equal(sessions_find(sessions, KEY(1)), 0);
    assert_int_equal(sessions_find(sessions, KEY(2)), first.joined);
    sessions_destroy(sessions);
}

RUN_TESTS(CASE(finishing_ends_every_binding_of_one_session), CASE(use_puts_off_expiry),
          CASE(a_target_inherits_nothing_with_its_slot),
          CASE(a_full_table_forgets_the_longest_idle))
