/*
 * A batch job's input file, and the form that uploads it.
 *
 * These must hold. Lines and errors do not depend on the cuts, a byte order mark or CRLF. Ids are
 * unique, and errors are valid JSON. A streamed form reads as a whole one does.
 */
#include "support.h"

#include "api/multipart.h"
#include "base/json.h"
#include "batch/input_file.h"

#define BOUNDARY "0-a-boundary"
#define CONTENT_TYPE SLICE("multipart/form-data; boundary=" BOUNDARY)

static struct input_file read_file(struct slice text, enum cutting cutting)
{
    struct input_file file = {.endpoint = endpoint_find(SLICE("/v1/chat/completions"))};
    struct cutter cutter = cutter_open(text, cutting);
    for (struct slice piece; cutter_next(&cutter, &piece);)
        input_file_read(&file, piece);
    input_file_finish(&file);
    INVARIANT(!file.has_no_memory);
    return file;
}

static struct slice id_of(struct slice text, const struct input_line *line)
{
    return slice_first(slice_after(text, line->id_offset), line->id_length);
}

static struct slice body_of(struct slice text, const struct input_line *line)
{
    return slice_first(slice_after(text, line->body_offset), line->body_length);
}

static void check_lines(struct slice text, const struct input_file *file)
{
    INVARIANT(input_file_count(file) > 0 || file->error_count > 0);
    for (size_t i = 0; i < input_file_count(file); i++) {
        const struct input_line *line = input_file_line(file, i);
        INVARIANT(line->id_offset + line->id_length <= text.length);
        INVARIANT(line->body_offset + line->body_length <= text.length);

        struct json value;
        json_parse(id_of(text, line), &value, NULL);
        INVARIANT(json_type(value) == JSON_STRING);
        json_parse(body_of(text, line), &value, NULL);
        INVARIANT(json_type(value) == JSON_OBJECT);
        for (size_t j = 0; j < i; j++)
            INVARIANT(!slice_equal(id_of(text, line), id_of(text, input_file_line(file, j))));
    }

    /* The database and the clients read these as JSON, whatever the file held. */
    struct buffer errors = {0};
    buffer_printf(&errors, "[%.*s]", SLICE_PRINT(buffer_slice(&file->errors)));
    INVARIANT(is_strict_json(buffer_slice(&errors)));
    INVARIANT(file->model.length == 0 || is_strict_json(buffer_slice(&file->model)));
    buffer_free(&errors);
}

/* `other_text` must mean the same as `text`, however it is cut. */
static void check_same(struct slice text, const struct input_file *file, struct slice other_text,
                       enum cutting cutting)
{
    struct input_file other = read_file(other_text, cutting);
    INVARIANT(buffers_equal(&file->errors, &other.errors));
    INVARIANT(input_file_count(file) == input_file_count(&other));
    for (size_t i = 0; i < input_file_count(file); i++) {
        const struct input_line *line = input_file_line(file, i);
        const struct input_line *twin = input_file_line(&other, i);
        INVARIANT(line->number == twin->number);
        INVARIANT(slice_equal(id_of(text, line), id_of(other_text, twin)));
        INVARIANT(slice_equal(body_of(text, line), body_of(other_text, twin)));
    }
    input_file_free(&other);
}

static void check_saved_on_windows(struct slice text, const struct input_file *file)
{
    if (slice_find(text, SLICE("\r")) || slice_starts_with(text, "\xef\xbb\xbf"))
        return;
    struct buffer saved = {0};
    buffer_append_text(&saved, "\xef\xbb\xbf");
    for (struct slice rest = text; rest.data;) {
        buffer_append(&saved, slice_cut(&rest, '\n'));
        buffer_append_text(&saved, "\r\n");
    }
    check_same(text, file, buffer_slice(&saved), CUT_AT_RANDOM);
    buffer_free(&saved);
}

/* Writes each part's name and content. Returns whether the form was whole. */
static bool stream_form(struct slice body, enum cutting cutting, struct buffer *out)
{
    struct multipart_stream stream;
    multipart_stream_open(&stream, CONTENT_TYPE);
    enum multipart_event event = MULTIPART_MORE;
    struct cutter cutter = cutter_open(body, cutting);
    for (struct slice piece; cutter_next(&cutter, &piece);) {
        INVARIANT(multipart_stream_add(&stream, piece));
        struct multipart_part part;
        while ((event = multipart_stream_next(&stream, &part)) <= MULTIPART_CONTENT)
            buffer_append(out, event == MULTIPART_HEAD ? part.name : part.content);
    }
    multipart_stream_free(&stream);
    return event == MULTIPART_END;
}

/* The streaming reader agrees with the one for whole forms, also if the file holds the boundary. */
static void check_upload(struct slice text, enum cutting cutting)
{
    struct buffer body = {0};
    buffer_append_text(&body, "--" BOUNDARY "\r\nContent-Disposition: form-data; name=f\r\n\r\n");
    buffer_append(&body, text);
    buffer_append_text(&body, "\r\n--" BOUNDARY "--\r\n");

    struct buffer expected = {0};
    struct multipart form;
    struct multipart_part part;
    multipart_open(&form, CONTENT_TYPE, buffer_slice(&body));
    while (multipart_next(&form, &part)) {
        buffer_append(&expected, part.name);
        buffer_append(&expected, part.content);
    }

    struct buffer streamed = {0};
    bool is_whole = stream_form(buffer_slice(&body), cutting, &streamed);
    INVARIANT(form.fault || (is_whole && buffers_equal(&streamed, &expected)));
    buffer_free(&streamed);
    buffer_free(&expected);
    buffer_free(&body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {size > 0 ? (const char *)data : "", size};
    struct input_file file = read_file(text, CUT_NOWHERE);
    check_lines(text, &file);
    check_same(text, &file, text, CUT_FINELY);
    check_saved_on_windows(text, &file);
    input_file_free(&file);

    for (enum cutting cutting = 0; cutting < CUTTING_COUNT; cutting++)
        check_upload(text, cutting);
    return 0;
}
