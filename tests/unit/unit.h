/* cmocka, with the headers that it needs first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/slice.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

#define RUN_TESTS(...)                                    \
    int main(void)                                        \
    {                                                     \
        const struct CMUnitTest tests[] = {__VA_ARGS__};  \
        return cmocka_run_group_tests(tests, NULL, NULL); \
    }

#define CASE(name) cmocka_unit_test(name)

static inline void assert_slice(struct slice actual, const char *expected)
{
    if (!actual.data || !slice_is(actual, expected))
        fail_msg("'%.*s' is not '%s'", SLICE_PRINT(actual), expected);
}
