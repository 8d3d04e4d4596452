#include "api/multipart.h"

#include "base/invariant.h"

#define STREAM_HEAD_BYTES_MAX (16 * KIB)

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

static bool read_boundary(struct multipart *form, struct slice content_type)
{
    *form = (struct multipart){.delimiter = "\r\n--"};
    struct slice boundary = find_parameter(content_type, "boundary");
    if (boundary.length == 0 || boundary.length > MULTIPART_BOUNDARY_MAX)
        return stop(form, "its Content-Type has no usable boundary");
    memcpy(form->delimiter + 4, boundary.data, boundary.length);
    form->delimiter_length = boundary.length + 4;
    return true;
}

static struct multipart_part read_head(struct slice lines)
{
    struct multipart_part part = {0};
    while (lines.length > 0) {
        struct slice line = slice_cut(&lines, '\n');
        if (slice_is_caseless(slice_cut(&line, ':'), "content-disposition")) {
            part.name = find_parameter(line, "name");
            part.filename = find_parameter(line, "filename");
        }
    }
    return part;
}

void multipart_open(struct multipart *form, struct slice content_type, struct slice body)
{
    if (!read_boundary(form, content_type))
        return;
    form->rest = body;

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

    *part = read_head(slice_between(whole.data, blank_line));
    part->content = slice_between(blank_line + 4, slice_end(whole));
    return true;
}

void multipart_stream_open(struct multipart_stream *stream, struct slice content_type)
{
    /* With a line break before it, the first delimiter is like the others. */
    *stream = (struct multipart_stream){0};
    read_boundary(&stream->form, content_type);
    buffer_append_text(&stream->bytes, "\r\n");
    stream->form.rest = buffer_slice(&stream->bytes);
}

void multipart_stream_free(struct multipart_stream *stream)
{
    buffer_free(&stream->bytes);
}

bool multipart_stream_add(struct multipart_stream *stream, struct slice bytes)
{
    if (stream->form.fault || stream->has_ended)
        return true;
    buffer_consume(&stream->bytes, stream->bytes.length - stream->form.rest.length);
    buffer_append(&stream->bytes, bytes);
    stream->form.rest = buffer_slice(&stream->bytes);
    return !stream->bytes.failed;
}

static struct slice take_content(struct multipart_stream *stream)
{
    struct multipart *form = &stream->form;
    struct slice content = take_until_delimiter(form);
    stream->is_at_head = content.data;
    if (content.data)
        return content;

    size_t held_back = MIN(form->rest.length, form->delimiter_length - 1);
    content = slice_first(form->rest, form->rest.length - held_back);
    form->rest = slice_after(form->rest, content.length);
    return content;
}

static enum multipart_event take_head(struct multipart_stream *stream, struct multipart_part *part)
{
    struct multipart *form = &stream->form;
    if (slice_starts_with(form->rest, "--")) {
        stream->has_ended = true;
        return MULTIPART_END;
    }

    const char *blank_line =
        slice_find(slice_first(form->rest, STREAM_HEAD_BYTES_MAX), SLICE("\r\n\r\n"));
    if (!blank_line && form->rest.length < STREAM_HEAD_BYTES_MAX)
        return MULTIPART_MORE;
    if (!blank_line) {
        stop(form, "a part's headers are over 16 KiB");
        return MULTIPART_FAULT;
    }

    INVARIANT(form->rest.data);
    *part = read_head(slice_between(form->rest.data, blank_line));
    form->rest = slice_between(blank_line + 4, slice_end(form->rest));
    stream->is_at_head = false;
    stream->has_begun = true;
    return MULTIPART_HEAD;
}

enum multipart_event multipart_stream_next(struct multipart_stream *stream,
                                           struct multipart_part *part)
{
    if (stream->form.fault || stream->has_ended)
        return stream->has_ended ? MULTIPART_END : MULTIPART_FAULT;
    if (!stream->is_at_head) {
        *part = (struct multipart_part){.content = take_content(stream)};
        if (part->content.length > 0 && stream->has_begun)
            return MULTIPART_CONTENT;
    }
    return stream->is_at_head ? take_head(stream, part) : MULTIPART_MORE;
}
