#include "unit.h"

#include "base/macros.h"
#include "wire/unpack.h"

#include <stdlib.h>

static bool is_accepted(struct slice bytes)
{
    struct unpacked unpacked = {0};
    bool accepted = unpack(&unpacked, bytes) != NULL;
    unpacked_free(&unpacked);
    return accepted;
}

TEST(fields_are_read_by_name_and_type)
{
    /* {"s": "old", "s": "", "b": b"z", "n": [-2, 2**64 - 1, None]} */
    struct slice bytes = SLICE("\x84\xa1s\xa3old\xa1s\xa0\xa1\x62\xc4\x01z\xa1n\x93\xfe"
                               "\xcf\xff\xff\xff\xff\xff\xff\xff\xff\xc0");
    struct unpacked unpacked = {0};
    const msgpack_object *map = unpack(&unpacked, bytes);
    assert_slice(unpack_string(unpack_field(map, "s")), "");
    assert_slice(unpack_binary(unpack_field(map, "b")), "z");
    assert_null(unpack_string(unpack_field(map, "b")).data);
    assert_null(unpack_field(unpack_field(map, "absent"), "deeper"));

    const msgpack_object *numbers = unpack_field(map, "n");
    uint64_t number = 0;
    assert_false(unpack_unsigned(unpack_item(numbers, 0), &number));
    assert_true(unpack_bits(unpack_item(numbers, 0), &number));
    assert_int_equal(number, UINT64_MAX - 1);
    assert_true(unpack_unsigned(unpack_item(numbers, 1), &number));
    assert_int_equal(number, UINT64_MAX);
    assert_true(unpack_is_missing(unpack_item(numbers, 2)));
    assert_null(unpack_item(numbers, 3));
    unpacked_free(&unpacked);
}

TEST(every_format_is_taken_whole_and_refused_in_part)
{
    const struct slice values[] = {
        SLICE("\x7f"),
        SLICE("\xc3"),
        SLICE("\xc5\0\2xy"),
        SLICE("\xc6\0\0\0\1x"),
        SLICE("\xc7\1\5x"),
        SLICE("\xc8\0\1\5x"),
        SLICE("\xc9\0\0\0\1\5x"),
        SLICE("\xcawxyz"),
        SLICE("\xcbstuvwxyz"),
        SLICE("\x94\xccx\xcdxy\xcewxyz\xcfstuvwxyz"),
        SLICE("\x94\xd0x\xd1xy\xd2wxyz\xd3stuvwxyz"),
        SLICE("\x94\xd4\5x\xd5\5xy\xd6\5wxyz\xd7\5stuvwxyz"),
        SLICE("\xd8\5klmnopqrstuvwxyz"),
        SLICE("\x93\xd9\1x\xda\0\1x\xdb\0\0\0\1x"),
        SLICE("\xdc\0\2\x90\xdd\0\0\0\1\x80"),
        SLICE("\xde\0\1\1\xdf\0\0\0\1\2\3"),
    };
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        assert_true(is_accepted(values[i]));
        for (size_t length = 0; length < values[i].length; length++)
            assert_false(is_accepted(slice_first(values[i], length)));
    }
    assert_false(is_accepted(SLICE("\1\1")));
    assert_false(is_accepted(SLICE("\xc1")));
}

TEST(size_and_depth_are_bounded)
{
    assert_false(is_accepted(SLICE("\xdd\xff\xff\xff\xff")));
    assert_false(is_accepted(SLICE("\xdf\xff\xff\xff\xff\1\1")));

    size_t length = 5 + UNPACK_VALUES_MAX;
    char *bytes = calloc(length, 1);
    bytes[0] = '\xdd';
    bytes[2] = UNPACK_VALUES_MAX >> 16;
    assert_false(is_accepted((struct slice){bytes, length}));

    memset(bytes, 0x91, 1000);
    assert_false(is_accepted((struct slice){bytes, 1001}));
    free(bytes);
}

RUN_TESTS(CASE(fields_are_read_by_name_and_type),
          CASE(every_format_is_taken_whole_and_refused_in_part), CASE(size_and_depth_are_bounded))
