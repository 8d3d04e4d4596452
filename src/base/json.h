/*
 * Reads JSON in place, without building a tree or copying a string.
 *
 * Structure is checked; the spelling of numbers, literals and escapes is not, because that is the
 * engine's to judge. Values borrow the text and a list that each thread has one of, so they last
 * until the thread's next json_parse. Slices taken from them last as long as the text.
 *
 * Every function accepts an absent value, or one of the wrong type, and treats it as empty.
 */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"

#define JSON_BYTES_MAX GIB
enum {
    JSON_DEPTH_MAX = 128
};

enum json_type {
    JSON_ABSENT,
    JSON_NULL,
    JSON_BOOLEAN,
    JSON_NUMBER,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT,
};

/* All zeros is the absent value. */
struct json {
    const char *text;
    const uint32_t *token;
};

struct json_cursor {
    struct json next;
};

enum json_status {
    JSON_OK,
    JSON_INVALID,
    JSON_NO_MEMORY,
};

/* `problem` may be NULL. On failure `root` is absent. */
enum json_status json_parse(struct slice text, struct json *root, struct problem *problem);

/* Ends the life of this thread's values early, to give back the memory of a long text. */
void json_done(void);

enum json_type json_type(struct json value);

/* Neither absent nor null. */
static inline bool json_is_set(struct json value)
{
    return json_type(value) > JSON_NULL;
}

/* The value's own bytes, quotes and brackets included. */
struct slice json_text(struct json value);

/* A string's bytes between its quotes, escapes as they were sent. */
struct slice json_raw_string(struct json value);

/* A string's meaning. It borrows the text or, if there were escapes, replaces `storage`. */
struct slice json_string(struct json value, struct buffer *storage);

/* The same, for what json_raw_string gave. */
struct slice json_unescape(struct slice raw, struct buffer *storage);

/* Whether a string escapes half of a surrogate pair alone, which json_string reads as U+FFFD. */
bool json_has_lone_surrogate(struct json string);

bool json_string_is(struct json value, const char *expected);
bool json_is_true(struct json value);
bool json_to_unsigned(struct json value, uint64_t *result);

struct json_cursor json_items(struct json array);
bool json_next_item(struct json_cursor *cursor, struct json *item);

struct json_cursor json_members(struct json object);
bool json_next_member(struct json_cursor *cursor, struct json *name, struct json *value);

/* As in Python, names may be escaped and the last duplicate wins. */
struct json json_get(struct json object, const char *name);

/* Finds several members in one pass; `values[i]` is that of `names[i]`, or absent. */
void json_pick(struct json object, const struct slice *names, size_t count, struct json *values);

/* The position of the string `name` in `names`, or `count`. */
size_t json_match(struct json name, const struct slice *names, size_t count);

/* For static tables of names. */
#define JSON_NAME(literal)              \
    {                                   \
        "" literal, sizeof(literal) - 1 \
    }

/* Appends `text` as a quoted string. Text that is not UTF-8 is taken as Latin-1. */
void json_write_string(struct buffer *out, struct slice text);

/*
 * These append a member to an object that is being written, with a comma unless it is the first.
 * Absent text and NAN become null, and numbers are rounded to millionths.
 */
void json_add_text(struct buffer *out, const char *name, struct slice text);
void json_add_number(struct buffer *out, const char *name, double value);
