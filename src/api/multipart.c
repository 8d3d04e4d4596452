#include "api/multipart.h"

/* Takes a token or a quoted string, and what follows it up to the next parameter. */
static struct slice take_value(struct slice *rest)
{
    *rest = slice_trim(*rest);
    if (!slice_skip(rest, "\""))
        return slice_trim(slice_cut(rest, ';'));

    struct slice value = slice_take_quoted(rest);
    slice_cut(rest, ';');
    return value;
}

/* From a header value such as `form-data; name="model"`. */
static struct slice find_parameter(struct slice rest, const char *wanted)
{
    slice_cut(&rest, ';');
    while (rest.length > 0) {
        struct slice name = slice_trim(slice_cut(&rest, '='));
        struct slice value = take_value(&rest);
        if (slice_is_caseless(name, wanted))
            return value;
    }
    return NO_SLICE;
}

static bool stop(struct multipart *form, const char *fault)
{
    form->fault = fault;
    form->rest = SLICE("--");
    return false;
}

/* Returns what precedes the next delimiter, or absent, and steps past it. */
static struct slice take_until_delimiter(struct multipart *form)
{
    struct slice before = form->rest;
    const char *found = slice_find(before, (struct slice){form->delimiter, form->delimiter_length});
    if (!found)
        return NO_SLICE;
    form->rest = slice_between(found + form->delimiter_length, slice_end(before));
    return slice_between(before.data, found);
}

void multipart_open(struct multipart *form, struct slice content_type, struct slice body)
{
    *form = (struct multipart){.rest = body, .delimiter = "\r\n--"};
    struct slice boundary = find_parameter(content_type, "boundary");
    if (boundary.length == 0 || boundary.length > MULTIPART_BOUNDARY_MAX) {
        stop(form, "its Content-Type has no usable boundary");
        return;
    }
    memcpy(form->delimiter + 4, boundary.data, boundary.length);
    form->delimiter_length = boundary.length + 4;

    /* The first delimiter needs no line break before it. */
    struct slice first = {form->delimiter + 2, form->delimiter_length - 2};
    if (slice_equal(slice_first(body, first.length), first))
        form->rest = slice_after(body, first.length);
    else if (!take_until_delimiter(form).data)
        stop(form, "its boundary never appears");
}

bool multipart_next(struct multipart *form, struct multipart_part *part)
{
    if (slice_starts_with(form->rest, "--"))
        return false;

    struct slice whole = take_until_delimiter(form);
    if (!whole.data)
        return stop(form, "it ends before its closing boundary");
    const char *blank_line = slice_find(whole, SLICE("\r\n\r\n"));
    if (!blank_line)
        return stop(form, "a part has no blank line after its headers");

    *part = (struct multipart_part){.content = slice_between(blank_line + 4, slice_end(whole))};
    for (struct slice lines = slice_between(whole.data, blank_line); lines.length > 0;) {
        struct slice line = slice_cut(&lines, '\n');
        if (slice_is_caseless(slice_cut(&line, ':'), "content-disposition")) {
            part->name = find_parameter(line, "name");
            part->is_file = find_parameter(line, "filename").data != NULL;
        }
    }
    return true;
}
