/*
 * Multipart forms. The input is a Content-Type value, a line feed, and the body.
 *
 * These must hold. Parts lie in order within the body. A truncated form gives the same leading
 * parts. The boundary has no bearing on the key. Any bytes come back from an upload unchanged.
 */
#include "support.h"

#include "api/inspection.h"
#include "api/multipart.h"
#include "http/headers.h"

#include <limits.h>
#include <stdlib.h>

#define BOUNDARY "0-another-boundary"
#define CONTENT_TYPE SLICE("multipart/form-data; boundary=\"" BOUNDARY "\"")

struct form {
    struct buffer storage;
    const struct multipart_part *parts;
    size_t count;
    bool whole;
};

static struct form read_form(struct slice content_type, struct slice body)
{
    struct form form = {0};
    struct multipart reader;
    struct multipart_part part;
    struct slice unread = body;

    multipart_open(&reader, content_type, body);
    while (multipart_next(&reader, &part)) {
        INVARIANT(lies_within(part.name, unread) && lies_within(part.content, unread));
        INVARIANT(
            !slice_find(part.content, (struct slice){reader.delimiter, reader.delimiter_length}));
        unread = slice_between(slice_end(part.content), slice_end(body));
        BUFFER_PUSH(&form.storage, part);
    }
    INVARIANT(!multipart_next(&reader, &part));

    form.parts = (const void *)form.storage.data;
    form.count = form.storage.length / sizeof part;
    form.whole = !reader.fault;
    return form;
}

static bool inspect(struct slice content_type, struct slice body, struct inspection *result)
{
    struct inspection_input input = {
        .endpoint = endpoint_find(SLICE("/v1/audio/transcriptions")),
        .format = BODY_MULTIPART,
        .content_type = content_type,
        .body = body,
        .find_header = http_find_header,
        .options = fuzz_options(),
        .needs = UINT_MAX,
    };
    struct problem problem;
    return inspect_body(&input, result, &problem) == INSPECTION_OK;
}

/* A form cut short has the same parts as far as it goes, and is not whole if it lacks one. */
static void check_truncation(struct slice content_type, struct slice body, const struct form *form)
{
    size_t length = hash_bytes(body, 0) % (body.length + 1);
    char *copy = exact_copy(slice_first(body, length));
    struct form shorter = read_form(content_type, (struct slice){copy, length});

    INVARIANT(shorter.count <= form->count);
    INVARIANT(!shorter.whole || (form->whole && shorter.count == form->count));
    for (size_t i = 0; i < shorter.count; i++) {
        INVARIANT(slice_equal(shorter.parts[i].name, form->parts[i].name));
        INVARIANT(slice_equal(shorter.parts[i].content, form->parts[i].content));
    }
    buffer_free(&shorter.storage);
    free(copy);
}

static void write_form(const struct multipart_part *parts, size_t count, struct buffer *out)
{
    for (size_t i = 0; i < count; i++) {
        struct slice name = parts[i].name;
        if (!slice_is(name, "model") && !slice_is(name, "prompt") && !slice_is(name, "stream"))
            name = SLICE("other");
        buffer_printf(out, "--" BOUNDARY "\r\nContent-Disposition: form-data; %sname=%.*s\r\n\r\n",
                      parts[i].filename.data ? "filename=\"a;name=b\"; " : "", SLICE_PRINT(name));
        buffer_append(out, parts[i].content);
        buffer_append_text(out, "\r\n");
    }
    buffer_append_text(out, "--" BOUNDARY "--\r\n");
}

/* Clients pick a new boundary for each request, so it must have no bearing on the key. */
static void check_other_boundary(const struct form *form, const struct inspection *original)
{
    struct buffer body = {0};
    struct inspection other;
    write_form(form->parts, form->count, &body);

    INVARIANT(inspect(CONTENT_TYPE, buffer_slice(&body), &other));
    INVARIANT(slice_equal(other.model, original->model) && other.streamed == original->streamed);
    INVARIANT(other.key.count == original->key.count);
    for (uint32_t i = 0; i < other.key.count; i++)
        INVARIANT(other.key.blocks[i].hash == original->key.blocks[i].hash);

    inspection_free(&other);
    buffer_free(&body);
}

/* Whatever a file holds, even another form, comes back as it went in. */
static void check_upload(struct slice content)
{
    struct buffer body = {0};
    write_form(&(struct multipart_part){.content = content, .filename = SLICE("")}, 1, &body);

    struct form form = read_form(CONTENT_TYPE, buffer_slice(&body));
    INVARIANT(form.whole && form.count == 1 && form.parts && form.parts[0].filename.data);
    INVARIANT(slice_is(form.parts[0].name, "other") && slice_equal(form.parts[0].content, content));

    buffer_free(&form.storage);
    buffer_free(&body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice body = {(const char *)data, size};
    struct slice content_type = slice_cut(&body, '\n');
    char *type_copy = exact_copy(content_type);
    content_type.data = type_copy;
    if (!body.data)
        body = SLICE("");

    struct form form = read_form(content_type, body);
    struct inspection inspection;
    INVARIANT(inspect(content_type, body, &inspection) == form.whole);
    check_truncation(content_type, body, &form);

    if (!slice_find(body, SLICE(BOUNDARY))) {
        check_upload(body);
        if (form.whole)
            check_other_boundary(&form, &inspection);
    }

    inspection_free(&inspection);
    buffer_free(&form.storage);
    free(type_copy);
    return 0;
}
