/* The vectors are those of the replaced routers: a change here moves their users' sessions. */
#include "unit.h"

#include "key/ring_hash.h"
#include "policy/rings.h"

#include <stdio.h>
#include <stdlib.h>

TEST(md5_is_read_from_its_first_eight_bytes)
{
    assert_int_equal(ring_hash_md5(SLICE("http://10.0.0.1:8000-0")), 0x1c0d20f6f6b94761U);
    assert_int_equal(ring_hash_md5(SLICE("")), 0xd41d8cd98f00b204U);
}

TEST(furc_gives_the_published_values)
{
    assert_int_equal(ring_hash_furc(SLICE("")), 0xc0663e029346e424U);
    assert_int_equal(ring_hash_furc(SLICE("request:")), 0x13b2f1ae12a8b5abU);
    assert_int_equal(ring_hash_furc(SLICE("header:x-session-id:abc")), 0x543d9eea8d6f5317U);
    assert_int_equal(ring_hash_furc(SLICE("http://127.0.0.1:8001:0")), 0x0667ebc6c13d00c2U);
}

TEST(every_byte_of_every_length_counts)
{
    char text[24] = {0};
    for (size_t length = 1; length <= sizeof text; length++) {
        uint64_t before = ring_hash_furc((struct slice){text, length});
        assert_int_not_equal(before, ring_hash_furc((struct slice){text, length - 1}));
        for (size_t i = 0; i < length; i++) {
            text[i] = '\xe9';
            assert_int_not_equal(before, ring_hash_furc((struct slice){text, length}));
            text[i] = 0;
        }
    }
}

static bool has_point(const struct rings *rings, enum ring ring, uint64_t point)
{
    for (size_t i = 0; i < RING_POINTS; i++) {
        if (rings->points[ring][i] == point)
            return true;
    }
    return false;
}

TEST(an_engine_has_points_0_to_159_on_each_ring)
{
    struct rings *rings = rings_create("http://a");
    for (int i = 0; i <= 160; i++) {
        char label[32];
        snprintf(label, sizeof label, "http://a-%d", i);
        assert_int_equal(has_point(rings, RING_MD5, ring_hash_md5(slice_of(label))), i < 160);
        snprintf(label, sizeof label, "http://a:%d", i);
        assert_int_equal(has_point(rings, RING_FURC, ring_hash_furc(slice_of(label))), i < 160);
    }
    free(rings);
}

TEST(a_position_belongs_to_the_next_point_and_wraps_round)
{
    static struct rings even;
    static struct rings odd;
    for (size_t i = 0; i < RING_POINTS; i++) {
        even.points[RING_MD5][i] = 100 + 20 * i;
        odd.points[RING_MD5][i] = 110 + 20 * i;
    }
    struct candidate candidates[] = {{.rings = &odd}, {.rings = &even}};
    struct policy_query query = {.candidates = candidates, .count = 2};

    uint64_t last = odd.points[RING_MD5][RING_POINTS - 1];
    const uint64_t owners[][2] = {{0, 1},   {100, 1},  {101, 0},      {110, 0},
                                  {111, 1}, {last, 0}, {last + 1, 1}, {UINT64_MAX, 1}};
    for (size_t i = 0; i < COUNT_OF(owners); i++)
        assert_int_equal(ring_owner(&query, RING_MD5, owners[i][0]), owners[i][1]);
}

RUN_TESTS(CASE(md5_is_read_from_its_first_eight_bytes), CASE(furc_gives_the_published_values),
          CASE(every_byte_of_every_length_counts), CASE(an_engine_has_points_0_to_159_on_each_ring),
          CASE(a_position_belongs_to_the_next_point_and_wraps_round))
