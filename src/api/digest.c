#include "api/digest.h"

#include "base/hash.h"

static uint64_t digest_scalar(struct json value, uint64_t seed, size_t *bytes)
{
    struct slice text = json_text(value);
    *bytes += text.length + 2;
    return hash_bytes(text, seed);
}

static uint64_t digest_in_order(struct json value, uint64_t seed, size_t *bytes)
{
    struct json name;
    struct json inner;
    enum json_type type = json_type(value);
    uint64_t result = type;

    if (type == JSON_ARRAY) {
        for (struct json_cursor at = json_items(value); json_next_item(&at, &inner);)
            result = hash_chain(result, digest_in_order(inner, seed, bytes));
    } else if (type == JSON_OBJECT) {
        for (struct json_cursor at = json_members(value); json_next_member(&at, &name, &inner);) {
            result = hash_chain(result, digest_scalar(name, seed, bytes));
            result = hash_chain(result, digest_in_order(inner, seed, bytes));
        }
    } else {
        return digest_scalar(value, seed, bytes);
    }
    *bytes += 2;
    return result;
}

static bool is_written_as_sent(struct slice name)
{
    return slice_is(name, "parameters") || slice_is(name, "input_schema") ||
           slice_is(name, "input");
}

uint64_t digest_members_except(struct json object, const struct slice *names, size_t count,
                               uint64_t seed, size_t *bytes)
{
    struct json name;
    struct json inner;
    uint64_t sum = 0;
    for (struct json_cursor at = json_members(object); json_next_member(&at, &name, &inner);) {
        /* Clients move `cache_control` from turn to turn, and a template never sees it. */
        struct slice text = json_raw_string(name);
        if (slice_is(text, "cache_control") || json_type(inner) == JSON_NULL ||
            (count > 0 && json_match(name, names, count) < count))
            continue;

        uint64_t value = is_written_as_sent(text) ? digest_in_order(inner, seed, bytes)
                                                  : digest_value(inner, seed, bytes);
        sum += hash_chain(digest_scalar(name, seed, bytes), value);
    }
    return sum;
}

uint64_t digest_value(struct json value, uint64_t seed, size_t *bytes)
{
    struct json inner;
    enum json_type type = json_type(value);
    uint64_t result = type;

    if (type == JSON_ARRAY) {
        for (struct json_cursor at = json_items(value); json_next_item(&at, &inner);)
            result = hash_chain(result, digest_value(inner, seed, bytes));
    } else if (type == JSON_OBJECT) {
        result += digest_members_except(value, NULL, 0, seed, bytes);
    } else {
        return digest_scalar(value, seed, bytes);
    }
    *bytes += 2;
    return result;
}

bool is_blank(struct json value)
{
    switch (json_type(value)) {
    case JSON_ABSENT:
    case JSON_NULL:
        return true;
    case JSON_STRING:
        return json_raw_string(value).length == 0;
    case JSON_ARRAY:
        return !json_items(value).next.token;
    case JSON_OBJECT:
        return !json_members(value).next.token;
    default:
        return false;
    }
}
