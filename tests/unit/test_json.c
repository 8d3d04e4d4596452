#include "unit.h"

#include "base/json.h"

static struct json parse(const char *text)
{
    struct json root;
    assert_int_equal(json_parse(slice_of(text), &root, NULL), JSON_OK);
    return root;
}

TEST(broken_structure_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"", "empty"},         {" \n", "empty"},         {"{\"a\":", "ends"},
        {"[[1]", "ends"},      {"{\"a\":\"b", "string"}, {"{\"a\":\"\n\"}", "control"},
        {"{} {}", "trailing"}, {"{\"a\" 1}", "colon"},   {"{a:1}", "quoted name"},
        {"[1,]", "value"},     {"[1}", "closing"},       {"[\"\xc3\x28\"]", "UTF-8"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct json root;
        struct problem problem;
        assert_int_equal(json_parse(slice_of(cases[i][0]), &root, &problem), JSON_INVALID);
        assert_non_null(strstr(problem.message, cases[i][1]));
        assert_int_equal(json_type(root), JSON_ABSENT);
    }
}

TEST(depth_is_limited_exactly)
{
    char text[2 * (JSON_DEPTH_MAX + 1)];
    memset(text, '[', JSON_DEPTH_MAX + 1);
    memset(text + JSON_DEPTH_MAX + 1, ']', JSON_DEPTH_MAX + 1);

    struct json root;
    assert_int_equal(json_parse((struct slice){text, sizeof text}, &root, NULL), JSON_INVALID);
    assert_int_equal(json_parse((struct slice){text + 1, sizeof text - 2}, &root, NULL), JSON_OK);
}

TEST(what_python_reads_is_read_the_same_way)
{
    struct json root = parse("\xef\xbb\xbf{\"a\":-Infinity,\"b\":\"\\ud800\",\"\\u0061\":NaN}");
    assert_slice(json_text(json_get(root, "a")), "NaN");
    assert_slice(json_raw_string(json_get(root, "b")), "\\ud800");
}

TEST(values_are_spanned_without_the_space_around_them)
{
    struct json root = parse(" { \"a\" : [ [ { } ] , 12 ] , \"b\" : \"x y\" \n, \"c\":true } ");
    assert_slice(json_text(json_get(root, "a")), "[ [ { } ] , 12 ]");
    assert_slice(json_text(json_get(root, "b")), "\"x y\"");
    assert_true(json_is_true(json_get(root, "c")));

    struct json item;
    struct json_cursor items = json_items(json_get(root, "a"));
    assert_true(json_next_item(&items, &item));
    assert_slice(json_text(item), "[ { } ]");
    assert_true(json_next_item(&items, &item));
    assert_slice(json_text(item), "12");
    assert_false(json_next_item(&items, &item));
}

TEST(escapes_are_decoded)
{
    struct buffer storage = {0};
    struct json text = parse("\"a\\n\\\"\\/\\u00e9\\u20ac\\ud83d\\ude00\\udc00\"");
    assert_slice(json_string(text, &storage),
                 "a\n\"/\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\xef\xbf\xbd");
    buffer_free(&storage);
}

TEST(any_bytes_are_written_as_valid_json)
{
    struct buffer out = {0};
    json_write_string(&out, SLICE("\"\\\n\xc3\xa9"));
    json_write_string(&out, SLICE("\xff"));
    assert_slice(buffer_slice(&out), "\"\\\"\\\\\\u000a\xc3\xa9\"\"\\u00ff\"");
    buffer_free(&out);
}

RUN_TESTS(CASE(broken_structure_is_refused_with_its_cause), CASE(depth_is_limited_exactly),
          CASE(what_python_reads_is_read_the_same_way),
          CASE(values_are_spanned_without_the_space_around_them), CASE(escapes_are_decoded),
          CASE(any_bytes_are_written_as_valid_json))
