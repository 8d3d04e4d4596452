#include "unit.h"

#include "api/outline.h"
#include "base/random.h"

#define REMOVE NO_SLICE

/* The caller frees the result. */
static struct buffer edited(struct slice text, const struct edit *edits, size_t count)
{
    struct json root;
    struct outline outline;
    struct splice splice = {0};
    struct buffer out = {0};
    assert_int_equal(json_parse(text, &root, NULL), JSON_OK);
    assert_true(outline_read(&outline, text, root));
    json_done();

    assert_true(splice_make(&splice, &outline, edits, count));
    size_t part_count;
    splice_parts(&splice, &part_count);
    assert_in_range(part_count, 1, SPLICE_PARTS_MAX);
    splice_write(&splice, &out);
    assert_int_equal(splice.length, out.length);
    splice_free(&splice);
    outline_free(&outline);
    return out;
}

static void assert_edit(const char *text, struct slice value, const char *expected)
{
    struct buffer out = edited(slice_of(text), &(struct edit){"p", value}, 1);
    assert_slice(buffer_slice(&out), expected);
    buffer_free(&out);
}

TEST(setting_a_member_changes_only_its_value)
{
    assert_edit("\xef\xbb\xbf { \"a\" : 1.0E0 ,\n\"p\" :\t[ 1 ] , \"z\":\"\\/\" }\n", SLICE("7"),
                "\xef\xbb\xbf { \"a\" : 1.0E0 ,\n\"p\" :\t7 , \"z\":\"\\/\" }\n");
    assert_edit("{\"\\u0070\":null }", SLICE("7"), "{\"\\u0070\":7 }");
}

TEST(a_new_member_goes_last)
{
    assert_edit("{}", SLICE("7"), "{\"p\":7}");
    assert_edit("{ }", SLICE("7"), "{\"p\":7 }");
    assert_edit("{\"a\":{\"p\":1} }", SLICE("7"), "{\"a\":{\"p\":1},\"p\":7 }");
    assert_edit("{\"pp\":\"p\"}", SLICE("7"), "{\"pp\":\"p\",\"p\":7}");
}

TEST(a_removed_member_takes_one_comma)
{
    assert_edit("{\"p\":1}", REMOVE, "{}");
    assert_edit("{\"p\":1, \"a\":2}", REMOVE, "{\"a\":2}");
    assert_edit("{\"a\":2, \"p\":1, \"b\":3}", REMOVE, "{\"a\":2, \"b\":3}");
    assert_edit("{\"p\":1,\"p\":1,\"a\":2,\"p\":1}", REMOVE, "{\"a\":2}");
    assert_edit("{ \"a\":2 }", REMOVE, "{ \"a\":2 }");
}

TEST(no_duplicate_is_left_to_override_an_edit)
{
    struct buffer text = {0};
    struct buffer expected = {0};
    buffer_append_text(&text, "{\"p\":0");
    buffer_append_text(&expected, "{\"p\":7");
    for (int i = 0; i < 3 * SPLICE_PARTS_MAX; i++) {
        buffer_printf(&text, ",\"a\":%d,\"p\":%d", i, i);
        buffer_printf(&expected, ",\"a\":%d", i);
    }
    buffer_append(&text, SLICE("}\0"));
    buffer_append(&expected, SLICE("}\0"));
    assert_edit(text.data, SLICE("7"), expected.data);
    buffer_free(&text);
    buffer_free(&expected);
}

TEST(an_outline_outlives_the_parser_and_gives_the_last_duplicate)
{
    struct slice text = SLICE("{\"a\":1,\"\\u0061\": [2] ,\"b\":{\"c\":3}}");
    struct json root;
    struct outline outline;
    json_parse(text, &root, NULL);
    assert_true(outline_read(&outline, text, root));
    json_parse(SLICE("[0,0,0,0,0,0,0,0]"), &root, NULL);
    assert_slice(outline_get(&outline, "a"), "[2]");
    assert_null(outline_get(&outline, "c").data);
    outline_free(&outline);
}

TEST(members_are_bounded)
{
    for (size_t count = OUTLINE_MEMBERS_MAX; count <= OUTLINE_MEMBERS_MAX + 1; count++) {
        struct buffer text = {0};
        for (size_t i = 0; i < count; i++)
            buffer_append_text(&text, i == 0 ? "{\"a\":0" : ",\"a\":0");
        buffer_append_byte(&text, '}');

        struct json root;
        struct outline outline;
        json_parse(buffer_slice(&text), &root, NULL);
        assert_int_equal(outline_read(&outline, buffer_slice(&text), root),
                         count == OUTLINE_MEMBERS_MAX);
        outline_free(&outline);
        buffer_free(&text);
    }
}

TEST(anything_but_an_object_is_edited_as_an_empty_one)
{
    struct json root;
    struct buffer out = {0};
    json_parse(SLICE("[1]"), &root, NULL);
    object_write_edited(&out, root, &(struct edit){"p", SLICE("7")}, 1);
    object_write_edited(&out, (struct json){0}, NULL, 0);
    assert_slice(buffer_slice(&out), "{\"p\":7}{}");
    buffer_free(&out);
}

static const char *const names[] = {"a", "b", "c", "ab"};
static const char *const escaped_names[] = {"\\u0061", "\\u0062", "\\u0063", "a\\u0062"};
static const char *const spaces[] = {"", "", " ", "\r\n\t"};
static const char *const values[] = {
    "1.50", "null", "-Infinity", "\"\\\",\\\"a\\\":}\"", "{ \"a\" : {} }", "[ \"b\" , [] ]", "\"\"",
};

#define PICK(random, choices) (choices)[random_next(random) % COUNT_OF(choices)]

/*
 * Writes a random object, and beside it one line for each member that should come out of `edits`,
 * which has an entry for every name. An entry without a name leaves that member alone.
 */
static void invent(struct random *random, const struct edit *edits, struct buffer *text,
                   struct buffer *expected)
{
    bool seen[COUNT_OF(names)] = {0};
    size_t count = random_next(random) % (random_next(random) % 8 ? 6 : 120);
    buffer_printf(text, "%s{", PICK(random, spaces));
    for (size_t i = 0; i < count; i++) {
        size_t which = random_next(random) % COUNT_OF(names);
        const char *name = random_next(random) % 4 ? names[which] : escaped_names[which];
        const char *value = PICK(random, values);
        const char *gap = PICK(random, spaces);
        buffer_printf(text, "%s%s", i ? "," : "", PICK(random, spaces));
        buffer_printf(text, "\"%s\"%s:%s%s%s", name, gap, gap, value, PICK(random, spaces));

        if (edits[which].name)
            value = seen[which] ? NULL : edits[which].value.data;
        if (value)
            buffer_printf(expected, "\"%s\"%s:%s%s\n", name, gap, gap, value);
        seen[which] = true;
    }
    buffer_printf(text, "}%s", PICK(random, spaces));

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!seen[i] && edits[i].value.data)
            buffer_printf(expected, "\"%s\":%s\n", names[i], edits[i].value.data);
    }
}

static void list_members(struct slice text, struct buffer *lines)
{
    struct json root;
    struct json name;
    struct json value;
    if (json_parse(text, &root, NULL) != JSON_OK)
        fail_msg("not JSON: %.*s", SLICE_PRINT(text));

    const char *end = json_text(root).data + 1;
    for (struct json_cursor at = json_members(root); json_next_member(&at, &name, &value);) {
        assert_slice(slice_trim(slice_between(end, json_text(name).data)),
                     lines->length > 0 ? "," : "");
        end = slice_end(json_text(value));
        buffer_append(lines, slice_between(json_text(name).data, end));
        buffer_append_byte(lines, '\n');
    }
    assert_slice(slice_trim(slice_between(end, slice_end(text))), "}");
}

TEST(random_edits_leave_every_other_member_as_it_was)
{
    struct random random = {2024};
    for (int round = 0; round < 20000; round++) {
        struct edit by_name[COUNT_OF(names)] = {0};
        struct edit edits[COUNT_OF(names)];
        size_t count = 0;
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            uint64_t action = random_next(&random) % 3;
            if (action > 0)
                edits[count++] = by_name[i] =
                    (struct edit){names[i], action == 1 ? REMOVE : slice_of(PICK(&random, values))};
        }

        struct buffer text = {0};
        struct buffer expected = {0};
        struct buffer found = {0};
        invent(&random, by_name, &text, &expected);
        struct buffer out = edited(buffer_slice(&text), edits, count);
        list_members(buffer_slice(&out), &found);
        if (!slice_equal(buffer_slice(&found), buffer_slice(&expected)))
            fail_msg("round %d: %.*s became %.*s", round, SLICE_PRINT(buffer_slice(&text)),
                     SLICE_PRINT(buffer_slice(&out)));
        if (count == 0)
            assert_true(slice_equal(buffer_slice(&out), buffer_slice(&text)));
        buffer_free(&text);
        buffer_free(&expected);
        buffer_free(&found);
        buffer_free(&out);
    }
}

RUN_TESTS(CASE(setting_a_member_changes_only_its_value), CASE(a_new_member_goes_last),
          CASE(a_removed_member_takes_one_comma), CASE(no_duplicate_is_left_to_override_an_edit),
          CASE(an_outline_outlives_the_parser_and_gives_the_last_duplicate),
          CASE(members_are_bounded), CASE(anything_but_an_object_is_edited_as_an_empty_one),
          CASE(random_edits_leave_every_other_member_as_it_was))
