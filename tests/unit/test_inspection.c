#include "unit.h"

#include "api/inspection.h"
#include "http/headers.h"

static struct inspection inspect(const char *path, struct slice body, unsigned needs)
{
    static const struct options options = {.priority_header = "x-priority", .priority_field = "p"};
    struct inspection_input input = {
        .endpoint = endpoint_find(slice_of(path)),
        .format = BODY_JSON,
        .body = body,
        .find_header = http_find_header,
        .options = &options,
        .needs = needs,
    };
    struct inspection result;
    struct problem problem;
    assert_int_equal(inspect_body(&input, &result, &problem), INSPECTION_OK);
    return result;
}

TEST(the_prompt_is_hashed_only_if_a_policy_reads_it)
{
    struct slice body = SLICE("{\"model\":\"m\",\"prompt\":\"hello\"}");
    struct inspection read = inspect("/v1/completions", body, NEEDS_PROMPT | NEEDS_OUTLINE);
    struct inspection unread = inspect("/v1/completions", body, NEEDS_OUTLINE);

    assert_int_equal(read.key.count, 1);
    assert_int_equal(unread.key.count, 0);
    assert_slice(unread.model, "m");
    inspection_free(&read);
    inspection_free(&unread);
}

TEST(a_body_that_is_not_understood_counts_as_a_modest_prompt)
{
    struct buffer body = {0};
    buffer_printf(&body, "{\"upload\":\"%*s\"}", 1000000, "a");
    struct inspection first = inspect("/v1/unknown", buffer_slice(&body), NEEDS_PROMPT);
    body.data[body.length - 3] = 'b';
    struct inspection second = inspect("/v1/unknown", buffer_slice(&body), NEEDS_PROMPT);

    uint32_t last = first.key.count - 1;
    assert_in_range(first.key.blocks[last].text_bytes, 16 * KIB, 17 * KIB);
    assert_int_not_equal(first.key.blocks[last].hash, second.key.blocks[last].hash);
    inspection_free(&first);
    inspection_free(&second);
    buffer_free(&body);
}

RUN_TESTS(CASE(the_prompt_is_hashed_only_if_a_policy_reads_it),
          CASE(a_body_that_is_not_understood_counts_as_a_modest_prompt))
