#include "base/slice.h"

#include "base/macros.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

struct slice slice_take_quoted(struct slice *rest)
{
    size_t length = 0;
    while (length < rest->length && rest->data[length] != '"')
        length += rest->data[length] == '\\' ? 2 : 1;
    struct slice inside = slice_first(*rest, length);
    *rest = slice_after(*rest, inside.length);
    return inside;
}

const char *slice_find(struct slice haystack, struct slice needle)
{
    if (haystack.length == 0)
        return NULL;
    return memmem(haystack.data, haystack.length, needle.data, needle.length);
}

int slice_compare(struct slice left, struct slice right)
{
    size_t shared = MIN(left.length, right.length);
    int order = shared ? memcmp(left.data, right.data, shared) : 0;
    return order ? order : (left.length > right.length) - (left.length < right.length);
}

bool slice_has_only(struct slice slice, int (*is_allowed)(int), const char *others)
{
    for (size_t i = 0; i < slice.length; i++) {
        unsigned char byte = (unsigned char)slice.data[i];
        if (byte == '\0' || !(is_allowed(byte) || strchr(others, byte)))
            return false;
    }
    return true;
}

bool slice_is_word(struct slice slice)
{
    return slice.length > 0 && slice_has_only(slice, isgraph, "");
}

bool slice_to_unsigned(struct slice slice, uint64_t *value)
{
    uint64_t result = 0;
    for (size_t i = 0; i < slice.length; i++) {
        unsigned digit = (unsigned)slice.data[i] - '0';
        if (digit > 9 || __builtin_mul_overflow(result, 10, &result) ||
            __builtin_add_overflow(result, digit, &result))
            return false;
    }
    *value = result;
    return slice.length > 0;
}

bool slice_to_double(struct slice slice, double *value)
{
    char text[64];
    if (slice.length == 0 || slice.length >= sizeof text)
        return false;
    memcpy(text, slice.data, slice.length);
    text[slice.length] = '\0';

    char *end;
    *value = strtod(text, &end);
    return end == text + slice.length && isfinite(*value);
}

int hex_digit_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    int lower = digit | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

char *slice_duplicate(struct slice slice)
{
    char *copy = malloc(slice.length + 1);
    if (!copy)
        return NULL;
    if (slice.length > 0)
        memcpy(copy, slice.data, slice.length);
    copy[slice.length] = '\0';
    return copy;
}
