/* Borrowed bytes. A slice owns nothing and is not terminated; NULL data means "absent". */
#pragma once

#include "base/macros.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

struct slice {
    const char *data;
    size_t length;
};

#define SLICE(literal) ((struct slice){"" literal, sizeof(literal) - 1})
#define NO_SLICE ((struct slice){NULL, 0})

/* Arguments for "%.*s". */
#define SLICE_PRINT(slice) (int)(slice).length, (slice).data ? (slice).data : ""

FOLDED struct slice slice_of(const char *text)
{
    return (struct slice){text, text ? strlen(text) : 0};
}

static inline struct slice slice_between(const char *start, const char *end)
{
    return (struct slice){start, (size_t)(end - start)};
}

static inline const char *slice_end(struct slice slice)
{
    return slice.data + slice.length;
}

static inline size_t slices_length(const struct slice *slices, size_t count)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += slices[i].length;
    return length;
}

FOLDED bool slice_equal(struct slice left, struct slice right)
{
    return left.length == right.length &&
           (left.length == 0 ||
            (left.data && right.data && memcmp(left.data, right.data, left.length) == 0));
}

FOLDED bool slice_equal_caseless(struct slice left, struct slice right)
{
    return left.length == right.length &&
           (left.length == 0 || strncasecmp(left.data, right.data, left.length) == 0);
}

FOLDED bool slice_is(struct slice slice, const char *text)
{
    return slice_equal(slice, slice_of(text));
}

FOLDED bool slice_is_caseless(struct slice slice, const char *text)
{
    return slice_equal_caseless(slice, slice_of(text));
}

/* At most the first `length` bytes. */
static inline struct slice slice_first(struct slice slice, size_t length)
{
    return (struct slice){slice.data, length < slice.length ? length : slice.length};
}

/* What follows the first `length` bytes, which must exist. */
static inline struct slice slice_after(struct slice slice, size_t length)
{
    return length ? (struct slice){slice.data + length, slice.length - length} : slice;
}

FOLDED bool slice_starts_with(struct slice slice, const char *prefix)
{
    return slice_is(slice_first(slice, strlen(prefix)), prefix);
}

FOLDED bool slice_ends_with(struct slice slice, const char *suffix)
{
    size_t length = strlen(suffix);
    return slice.length >= length && slice_is(slice_after(slice, slice.length - length), suffix);
}

/* Removes `prefix` if it is there, and says whether it was. */
FOLDED bool slice_skip(struct slice *slice, const char *prefix)
{
    if (!slice_starts_with(*slice, prefix))
        return false;
    *slice = slice_after(*slice, strlen(prefix));
    return true;
}

static inline bool is_white_space(char byte)
{
    return byte <= ' ' && (byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n');
}

/* Without white space at either end. */
static inline struct slice slice_trim(struct slice slice)
{
    while (slice.length > 0 && is_white_space(slice.data[0]))
        slice = slice_after(slice, 1);
    while (slice.length > 0 && is_white_space(slice.data[slice.length - 1]))
        slice.length--;
    return slice;
}

/* Returns what precedes `separator`, and leaves what follows in `rest`, or absent. */
static inline struct slice slice_cut(struct slice *rest, char separator)
{
    struct slice whole = *rest;
    const char *found = whole.length ? memchr(whole.data, separator, whole.length) : NULL;
    *rest = found ? slice_between(found + 1, slice_end(whole)) : NO_SLICE;
    return found ? slice_between(whole.data, found) : whole;
}

/* Takes the inside of a quoted string, with its escapes, and leaves its closing quote if any. */
struct slice slice_take_quoted(struct slice *rest);

/* The first occurrence, or NULL. */
const char *slice_find(struct slice haystack, struct slice needle);

/* Orders as strcmp does. */
int slice_compare(struct slice left, struct slice right);

/* Whether every byte passes `is_allowed`, such as isalnum, or is one of the bytes in `others`. */
bool slice_has_only(struct slice slice, int (*is_allowed)(int), const char *others);

/* Whether the slice is one word of printable ASCII, and so is not empty. */
bool slice_is_word(struct slice slice);

/* These take the whole slice or fail. */
bool slice_to_unsigned(struct slice slice, uint64_t *value);
bool slice_to_double(struct slice slice, double *value);

/* The value of one hexadecimal digit, or -1. */
int hex_digit_value(char digit);

/* A terminated copy for the caller to free; NULL means out of memory. */
char *slice_duplicate(struct slice slice);
