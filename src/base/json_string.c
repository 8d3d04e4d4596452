/* JSON string escapes, in both directions. */
#include "base/json.h"

#include "base/json_index.h"

enum {
    REPLACEMENT_CHARACTER = 0xfffd
};

/* Takes one \uXXXX from the front of `rest`, if that is what it starts with. */
static bool take_code_unit(struct slice *rest, uint32_t *unit)
{
    if (rest->length < 6 || !slice_starts_with(*rest, "\\u"))
        return false;

    *unit = 0;
    for (size_t i = 2; i < 6; i++) {
        int digit = hex_digit_value(rest->data[i]);
        if (digit < 0)
            return false;
        *unit = *unit << 4 | (uint32_t)digit;
    }
    *rest = slice_after(*rest, 6);
    return true;
}

static uint32_t join_surrogates(uint32_t high, struct slice *rest)
{
    if (high < 0xd800 || high > 0xdfff)
        return high;

    struct slice ahead = *rest;
    uint32_t low;
    if (high > 0xdbff || !take_code_unit(&ahead, &low) || low < 0xdc00 || low > 0xdfff)
        return REPLACEMENT_CHARACTER;
    *rest = ahead;
    return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

bool json_has_lone_surrogate(struct json string)
{
    struct slice rest = json_raw_string(string);
    const char *escape;
    while (rest.length > 0 && (escape = memchr(rest.data, '\\', rest.length))) {
        uint32_t unit;
        rest = slice_after(rest, (size_t)(escape - rest.data));
        if (!take_code_unit(&rest, &unit))
            rest = slice_after(rest, MIN(rest.length, 2));
        else if (unit != REPLACEMENT_CHARACTER &&
                 join_surrogates(unit, &rest) == REPLACEMENT_CHARACTER)
            return true;
    }
    return false;
}

static void append_utf8(struct buffer *out, uint32_t code_point)
{
    static const uint32_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int following = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);

    buffer_append_byte(out, (char)(leads[following] | code_point >> (6 * following)));
    while (following-- > 0)
        buffer_append_byte(out, (char)(0x80 | (code_point >> (6 * following) & 0x3f)));
}

static char unescape(char letter)
{
    static const char letters[] = "bfnrt";
    const char *found = memchr(letters, letter, sizeof letters - 1);
    if (!found)
        return letter;
    return "\b\f\n\r\t"[found - letters];
}

struct slice json_string(struct json value, struct buffer *storage)
{
    return json_unescape(json_raw_string(value), storage);
}

struct slice json_unescape(struct slice raw, struct buffer *storage)
{
    struct slice rest = raw;
    if (rest.length == 0 || !memchr(rest.data, '\\', rest.length))
        return rest;

    buffer_clear(storage);
    while (rest.length > 0) {
        uint32_t unit;
        if (take_code_unit(&rest, &unit)) {
            append_utf8(storage, join_surrogates(unit, &rest));
        } else if (rest.data[0] == '\\' && rest.length > 1) {
            buffer_append_byte(storage, unescape(rest.data[1]));
            rest = slice_after(rest, 2);
        } else {
            buffer_append_byte(storage, rest.data[0]);
            rest = slice_after(rest, 1);
        }
    }
    return buffer_slice(storage);
}

void json_write_string(struct buffer *out, struct slice text)
{
    bool utf8 = utf8_is_valid(text.data, text.length);

    buffer_append_byte(out, '"');
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte == '"' || byte == '\\')
            buffer_printf(out, "\\%c", byte);
        else if (utf8 && byte == 0xc2 && (unsigned char)text.data[i + 1] < 0xa0)
            buffer_printf(out, "\\u%04x",
                          (unsigned char)text.data[++i]); /* Terminals obey these. */
        else if (byte < 0x20 || byte == 0x7f || (byte > 0x7f && !utf8))
            buffer_printf(out, "\\u%04x", byte);
        else
            buffer_append_byte(out, (char)byte);
    }
    buffer_append_byte(out, '"');
}
