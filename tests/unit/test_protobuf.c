#include "base/protobuf.h"
#include "unit.h"

#include <stdlib.h>

TEST(nested_lengths_grow_with_their_content)
{
    static const char content[20000];
    static const size_t lengths[] = {0, 125, 126, 127, 128, 16380, 16381, 16384, sizeof content};

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        struct buffer out = {0};
        size_t opened = protobuf_open(&out, 1);
        protobuf_write_bytes(&out, 2, (struct slice){content, lengths[i]});
        protobuf_close(&out, opened);
        protobuf_write_varint(&out, 16, UINT64_MAX);

        struct slice inner = protobuf_find_bytes(protobuf_find_bytes(buffer_slice(&out), 1), 2);
        assert_non_null(inner.data);
        assert_int_equal(inner.length, lengths[i]);
        assert_true(protobuf_find_varint(buffer_slice(&out), 16) == UINT64_MAX);
        buffer_free(&out);
    }
}

TEST(a_cut_message_yields_nothing)
{
    struct buffer out = {0};
    protobuf_write_fixed32(&out, 1, 7);
    protobuf_write_fixed64(&out, 2, 7);
    protobuf_write_bytes(&out, 3, SLICE("skipped"));
    protobuf_write_varint(&out, 4, 300);
    protobuf_write_varint(&out, 3, 300);

    /* Each is a copy of its exact size, so that a sanitizer sees a read past the end. */
    for (size_t length = 1; length <= out.length; length++) {
        char *copy = memcpy(malloc(length), out.data, length);
        uint64_t found = protobuf_find_varint((struct slice){copy, length}, 3);
        free(copy);
        assert_int_equal(found, length == out.length ? 300 : 0);
    }
    buffer_free(&out);
}

RUN_TESTS(CASE(nested_lengths_grow_with_their_content), CASE(a_cut_message_yields_nothing))
