/* Writing the members of an object. */
#include "base/json.h"

#include <math.h>

static void add_name(struct buffer *out, const char *name)
{
    bool is_first = slice_ends_with(buffer_slice(out), "{");
    buffer_printf(out, "%s\"%s\":", is_first ? "" : ",", name);
}

void json_add_text(struct buffer *out, const char *name, struct slice text)
{
    add_name(out, name);
    if (text.data)
        json_write_string(out, text);
    else
        buffer_append_text(out, "null");
}

void json_add_number(struct buffer *out, const char *name, double value)
{
    add_name(out, name);
    if (isfinite(value))
        buffer_printf(out, "%.15g", round(value * 1e6) / 1e6);
    else
        buffer_append_text(out, "null");
}
