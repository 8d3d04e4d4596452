/* A second opinion on what is JSON, written for plainness. */
#include "support.h"

#include "base/json.h"

static bool take_one_of(struct slice *rest, const char *choices)
{
    if (rest->length == 0 || rest->data[0] == '\0' || !strchr(choices, rest->data[0]))
        return false;
    *rest = slice_after(*rest, 1);
    return true;
}

static bool take_run_of(struct slice *rest, const char *choices)
{
    bool any = false;
    while (take_one_of(rest, choices))
        any = true;
    return any;
}

static bool take_punctuation(struct slice *rest, const char *mark)
{
    take_run_of(rest, " \t\r\n");
    return take_one_of(rest, mark);
}

static bool take_number(struct slice *rest)
{
    static const char digits[] = "0123456789";
    take_one_of(rest, "-");
    if (!take_one_of(rest, "0") && !take_run_of(rest, digits))
        return false;
    if (take_one_of(rest, ".") && !take_run_of(rest, digits))
        return false;
    if (!take_one_of(rest, "eE"))
        return true;
    take_one_of(rest, "+-");
    return take_run_of(rest, digits);
}

static bool take_escape(struct slice *rest)
{
    if (!take_one_of(rest, "u"))
        return take_one_of(rest, "\"\\/bfnrt");
    for (int i = 0; i < 4; i++) {
        if (!take_one_of(rest, "0123456789abcdefABCDEF"))
            return false;
    }
    return true;
}

static bool take_character(struct slice *rest)
{
    static const uint32_t smallest[] = {0x20, 0x80, 0x800, 0x10000};
    if (rest->length == 0)
        return false;

    uint32_t code = (unsigned char)rest->data[0];
    size_t following = (size_t)(code >= 0xc0) + (code >= 0xe0) + (code >= 0xf0);
    if (following >= rest->length || (code & 0xc0) == 0x80 || code >= 0xf8)
        return false;

    code &= 0x7fU >> following;
    for (size_t i = 1; i <= following; i++) {
        if ((rest->data[i] & 0xc0) != 0x80)
            return false;
        code = code << 6 | (rest->data[i] & 0x3f);
    }
    *rest = slice_after(*rest, following + 1);
    return code >= smallest[following] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
}

static bool take_rest_of_string(struct slice *rest)
{
    while (!take_one_of(rest, "\"")) {
        if (!(take_one_of(rest, "\\") ? take_escape(rest) : take_character(rest)))
            return false;
    }
    return true;
}

static bool take_name(struct slice *rest)
{
    return take_punctuation(rest, "\"") && take_rest_of_string(rest) && take_punctuation(rest, ":");
}

static bool take_value(struct slice *rest, int depth)
{
    if (take_punctuation(rest, "\""))
        return take_rest_of_string(rest);

    bool is_object = take_one_of(rest, "{");
    if (!is_object && !take_one_of(rest, "["))
        return slice_skip(rest, "true") || slice_skip(rest, "false") || slice_skip(rest, "null") ||
               take_number(rest);
    if (depth == JSON_DEPTH_MAX)
        return false;

    const char *close = is_object ? "}" : "]";
    if (take_punctuation(rest, close))
        return true;
    do {
        if ((is_object && !take_name(rest)) || !take_value(rest, depth + 1))
            return false;
    } while (take_punctuation(rest, ","));
    return take_punctuation(rest, close);
}

bool is_strict_json(struct slice text)
{
    return take_value(&text, 0) && slice_trim(text).length == 0;
}
