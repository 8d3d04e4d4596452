/*
 * json_index lists the offset of every token. One pass over that list checks the grammar and
 * rewrites each opening bracket's entry as the distance to its partner, so that any value can be
 * stepped over at once:
 *
 *     text     {    "a"  :  [    1  ]  }
 *     entry    +6   1    4  +2   6  7  8
 */
#include "base/json.h"

#include "base/json_index.h"

#define OPENS 0x80000000U
#define OPENS_OBJECT 0x40000000U
#define DISTANCE 0x3fffffffU

struct checker {
    const char *text;
    uint32_t *token;
    const uint32_t *end;
    const char *fault;
};

static char peek(const struct checker *checker)
{
    if (checker->token == checker->end)
        return '\0';
    return checker->text[*checker->token];
}

static bool take(struct checker *checker, char expected)
{
    if (peek(checker) != expected)
        return false;
    checker->token++;
    return true;
}

static bool refuse(struct checker *checker, const char *fault)
{
    checker->fault = checker->token == checker->end ? "it ends before it is closed" : fault;
    return false;
}

static bool check_container(struct checker *checker, bool object, int depth);

static inline bool check_value(struct checker *checker, int depth)
{
    switch (peek(checker)) {
    case '{':
        return check_container(checker, true, depth + 1);
    case '[':
        return check_container(checker, false, depth + 1);
    case '}':
    case ']':
    case ',':
    case ':':
    case '\0':
        return refuse(checker, "expected a value");
    default:
        checker->token++;
        return true;
    }
}

static bool check_container(struct checker *checker, bool object, int depth)
{
    if (depth > JSON_DEPTH_MAX)
        return refuse(checker, "its nesting depth is over 128");

    uint32_t *open = checker->token++;
    char close = object ? '}' : ']';
    if (peek(checker) != close) {
        do {
            if (object && !take(checker, '"'))
                return refuse(checker, "expected a quoted name");
            if (object && !take(checker, ':'))
                return refuse(checker, "expected a colon");
            if (!check_value(checker, depth))
                return false;
        } while (take(checker, ','));
    }

    *open = OPENS | (object ? OPENS_OBJECT : 0) | (uint32_t)(checker->token - open);
    return take(checker, close) || refuse(checker, "expected a comma or a closing bracket");
}

enum json_status json_parse(struct slice text, struct json *root, struct problem *problem)
{
    static const char *const index_faults[] = {
        [JSON_INDEX_EMPTY] = "it is empty",
        [JSON_INDEX_BAD_UTF8] = "it is not valid UTF-8",
        [JSON_INDEX_BAD_STRING] = "a string is unclosed or holds a raw control character",
        [JSON_INDEX_NO_MEMORY] = "there is no memory to read it",
    };
    *root = (struct json){0};
    slice_skip(&text, "\xef\xbb\xbf");

    uint32_t *tokens = NULL;
    size_t count = 0;
    if (!text.data)
        text = SLICE("");
    enum json_index_status status = text.length > JSON_BYTES_MAX
                                        ? JSON_INDEX_NO_MEMORY
                                        : json_index(text.data, text.length, &tokens, &count);
    if (status != JSON_INDEX_OK) {
        if (problem)
            problem_set(problem, "%s", index_faults[status]);
        return status == JSON_INDEX_NO_MEMORY ? JSON_NO_MEMORY : JSON_INVALID;
    }

    struct checker checker = {text.data, tokens, tokens + count, NULL};
    if (check_value(&checker, 0) && checker.token != checker.end)
        refuse(&checker, "there is trailing content");
    if (checker.fault) {
        if (problem)
            problem_set(problem, "%s (at byte %u)", checker.fault, *checker.token);
        return JSON_INVALID;
    }
    *root = (struct json){text.data, tokens};
    return JSON_OK;
}

void json_done(void)
{
    json_index_shrink();
}

enum json_type json_type(struct json value)
{
    if (!value.token)
        return JSON_ABSENT;
    if (*value.token & OPENS)
        return *value.token & OPENS_OBJECT ? JSON_OBJECT : JSON_ARRAY;

    switch (value.text[*value.token]) {
    case '"':
        return JSON_STRING;
    case 'n':
        return JSON_NULL;
    case 't':
    case 'f':
        return JSON_BOOLEAN;
    default:
        return JSON_NUMBER;
    }
}

static const uint32_t *last_token(const uint32_t *first)
{
    return *first & OPENS ? first + (*first & DISTANCE) : first;
}

static inline struct slice scalar_text(struct json value)
{
    const char *end = value.text + value.token[1];
    const char *start = value.text + value.token[0];
    while (end > start + 1 && is_white_space(end[-1]))
        end--;
    return slice_between(start, end);
}

struct slice json_text(struct json value)
{
    if (!value.token)
        return NO_SLICE;
    if (!(*value.token & OPENS))
        return scalar_text(value);

    /* Brackets gave up their offsets, but only white space parts each from the next token. */
    const uint32_t *inner = value.token;
    while (*inner & OPENS)
        inner++;
    const char *start = value.text + *inner;
    while (inner > value.token) {
        start--;
        inner -= *start == '{' || *start == '[';
    }
    return slice_between(start, value.text + *last_token(value.token) + 1);
}

static inline struct slice inside_quotes(struct json string)
{
    struct slice quoted = scalar_text(string);
    return (struct slice){quoted.data + 1, quoted.length - 2};
}

struct slice json_raw_string(struct json value)
{
    return json_type(value) == JSON_STRING ? inside_quotes(value) : NO_SLICE;
}

static inline size_t find_name(struct slice name, const struct slice *names, size_t count)
{
    size_t i = 0;

    /* The first byte settles most comparisons without a call. */
    while (i < count &&
           (name.length != names[i].length || (name.length > 0 && *name.data != *names[i].data) ||
            !slice_equal(name, names[i])))
        i++;
    return i;
}

static size_t find_escaped_name(struct slice raw, const struct slice *names, size_t count)
{
    struct buffer storage = {0};
    size_t position = find_name(json_unescape(raw, &storage), names, count);
    buffer_free(&storage);
    return position;
}

static inline size_t match_string(struct json string, const struct slice *names, size_t count)
{
    struct slice raw = inside_quotes(string);
    size_t position = find_name(raw, names, count);
    bool may_be_escaped = position == count && memchr(raw.data, '\\', raw.length);
    return may_be_escaped ? find_escaped_name(raw, names, count) : position;
}

size_t json_match(struct json name, const struct slice *names, size_t count)
{
    return json_type(name) == JSON_STRING ? match_string(name, names, count) : count;
}

bool json_string_is(struct json value, const char *expected)
{
    struct slice name = slice_of(expected);
    return json_match(value, &name, 1) == 0;
}

bool json_is_true(struct json value)
{
    return slice_is(json_text(value), "true");
}

bool json_to_unsigned(struct json value, uint64_t *result)
{
    return slice_to_unsigned(json_text(value), result);
}

static struct json_cursor enter(struct json container, enum json_type expected)
{
    if (json_type(container) != expected || (*container.token & DISTANCE) == 1)
        return (struct json_cursor){0};
    return (struct json_cursor){{container.text, container.token + 1}};
}

struct json_cursor json_items(struct json array)
{
    return enter(array, JSON_ARRAY);
}

struct json_cursor json_members(struct json object)
{
    return enter(object, JSON_OBJECT);
}

bool json_next_item(struct json_cursor *cursor, struct json *item)
{
    *item = cursor->next;
    if (!item->token)
        return false;
    const uint32_t *after = last_token(item->token) + 1;
    cursor->next.token = item->text[*after] == ',' ? after + 1 : NULL;
    return true;
}

bool json_next_member(struct json_cursor *cursor, struct json *name, struct json *value)
{
    *name = cursor->next;
    if (name->token)
        cursor->next.token += 2;
    return json_next_item(cursor, value);
}

void json_pick(struct json object, const struct slice *names, size_t count, struct json *values)
{
    memset(values, 0, count * sizeof *values);

    struct json name;
    struct json value;
    for (struct json_cursor at = json_members(object); json_next_member(&at, &name, &value);) {
        size_t position = match_string(name, names, count);
        if (position < count)
            values[position] = value;
    }
}

struct json json_get(struct json object, const char *name)
{
    if (!object.token)
        return object;

    struct slice wanted = slice_of(name);
    struct json value;
    json_pick(object, &wanted, 1, &value);
    return value;
}
