#include "config/variables.h"

#include "config/document.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    NAME_BYTES_MAX = 255
};

static bool is_name(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (!isalnum((unsigned char)text.data[i]) && text.data[i] != '_')
            return false;
    }
    return text.length > 0 && text.length <= NAME_BYTES_MAX &&
           !isdigit((unsigned char)text.data[0]);
}

/* `rest` starts after "${". A malformed reference is not quoted, since it may be part of a key. */
static bool expand_reference(struct slice *rest, struct buffer *out, struct problem *problem)
{
    struct slice written = slice_cut(rest, '}');
    if (!rest->data || !is_name(written))
        return problem_set(problem, "write a variable as ${NAME}, or a plain ${ as $${");

    char name[NAME_BYTES_MAX + 1];
    snprintf(name, sizeof name, "%.*s", SLICE_PRINT(written));
    const char *value = getenv(name);
    if (!value)
        return problem_set(problem, "the environment variable %s is not set", name);
    if (out->length + strlen(value) > DOCUMENT_BYTES_MAX)
        return problem_set(problem, "the variables expand to more than 4 MiB");
    buffer_append_text(out, value);
    return true;
}

bool variables_expand(struct slice text, struct buffer *out, struct problem *problem)
{
    bool valid = true;
    while (text.length > 0) {
        if (slice_skip(&text, "$${")) {
            buffer_append_text(out, "${");
        } else if (slice_skip(&text, "${")) {
            valid &= expand_reference(&text, out, problem);
        } else {
            buffer_append_byte(out, text.data[0]);
            text = slice_after(text, 1);
        }
    }
    return valid;
}

bool variables_is_reference(struct slice text)
{
    if (slice_skip(&text, "${"))
        return slice_ends_with(text, "}");
    if (slice_skip(&text, "$("))
        return slice_ends_with(text, ")");
    if (!slice_skip(&text, "$") || !is_name(text))
        return false;

    /* A random key may begin with a dollar sign too, but is hardly all capitals. */
    for (size_t i = 0; i < text.length; i++) {
        if (islower((unsigned char)text.data[i]))
            return false;
    }
    return true;
}
