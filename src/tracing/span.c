#include "tracing/span.h"

#include "base/protobuf.h"

#include <endian.h>

/* Field numbers in opentelemetry-proto, as MESSAGE_FIELD. */
enum {
    REQUEST_RESOURCE_SPANS = 1,
    RESOURCE_SPANS_RESOURCE = 1,
    RESOURCE_SPANS_SCOPE_SPANS = 2,
    RESOURCE_ATTRIBUTES = 1,
    SCOPE_SPANS_SCOPE = 1,
    SCOPE_SPANS_SPANS = 2,
    SCOPE_NAME = 1,
    SCOPE_VERSION = 2,

    SPAN_TRACE_ID = 1,
    SPAN_SPAN_ID = 2,
    SPAN_TRACE_STATE = 3,
    SPAN_PARENT_ID = 4,
    SPAN_NAME = 5,
    SPAN_KIND = 6,
    SPAN_START_TIME = 7,
    SPAN_END_TIME = 8,
    SPAN_ATTRIBUTES = 9,
    SPAN_STATUS = 15,
    SPAN_FLAGS = 16,
    STATUS_MESSAGE = 2,
    STATUS_CODE = 3,

    ATTRIBUTE_KEY = 1,
    ATTRIBUTE_VALUE = 2,
    VALUE_STRING = 1,
    VALUE_BOOL = 2,
    VALUE_INT = 3,

    RESPONSE_PARTIAL_SUCCESS = 1,
    PARTIAL_SUCCESS_REJECTED = 1,
    PARTIAL_SUCCESS_MESSAGE = 2,
};

enum {
    CODE_ERROR = 2,
    FLAG_SAMPLED = 0x1,
    FLAG_KNOWS_IF_PARENT_IS_REMOTE = 0x100,
    FLAG_PARENT_IS_REMOTE = 0x200,
    TEXT_BYTES_MAX = 512,
};

/* Cuts between characters. */
static struct slice shorten(struct slice text)
{
    size_t length = MIN(text.length, TEXT_BYTES_MAX);
    while (length > 0 && length < text.length && (text.data[length] & 0xc0) == 0x80)
        length--;
    return slice_first(text, length);
}

static void write_id(struct buffer *out, unsigned field, const uint64_t *words, size_t count)
{
    size_t opened = protobuf_open(out, field);
    for (size_t i = 0; i < count; i++) {
        uint64_t word = htobe64(words[i]);
        BUFFER_PUSH(out, word);
    }
    protobuf_close(out, opened);
}

void span_begin(struct span *span, const struct span_start *start)
{
    struct buffer *out = &span->fields;
    span->context = start->context;
    buffer_clear(out);
    buffer_reserve(out, 768); /* Most spans fit. */

    write_id(out, SPAN_TRACE_ID, start->context.trace_id, 2);
    write_id(out, SPAN_SPAN_ID, &start->context.span_id, 1);
    if (start->parent_id)
        write_id(out, SPAN_PARENT_ID, &start->parent_id, 1);
    if (start->state.length > 0 && start->state.length <= TEXT_BYTES_MAX)
        protobuf_write_string(out, SPAN_TRACE_STATE, start->state);
    protobuf_write_fixed32(out, SPAN_FLAGS,
                           FLAG_SAMPLED | FLAG_KNOWS_IF_PARENT_IS_REMOTE |
                               (start->parent_is_remote ? FLAG_PARENT_IS_REMOTE : 0));
    protobuf_write_string(out, SPAN_NAME, shorten(start->name));
    protobuf_write_varint(out, SPAN_KIND, start->kind);
    protobuf_write_fixed64(out, SPAN_START_TIME, (uint64_t)(start->unix_s * 1e9));
}

static void write_text_attribute(struct buffer *out, unsigned field, struct slice key,
                                 struct slice text)
{
    size_t attribute = protobuf_open(out, field);
    protobuf_write_string(out, ATTRIBUTE_KEY, key);
    size_t value = protobuf_open(out, ATTRIBUTE_VALUE);
    protobuf_write_string(out, VALUE_STRING, shorten(text));
    protobuf_close(out, value);
    protobuf_close(out, attribute);
}

static void write_varint_attribute(struct buffer *out, const char *key, unsigned type,
                                   uint64_t number)
{
    size_t attribute = protobuf_open(out, SPAN_ATTRIBUTES);
    protobuf_write_bytes(out, ATTRIBUTE_KEY, slice_of(key));
    size_t value = protobuf_open(out, ATTRIBUTE_VALUE);
    protobuf_write_varint(out, type, number);
    protobuf_close(out, value);
    protobuf_close(out, attribute);
}

void span_set_slice(struct span *span, const char *key, struct slice value)
{
    write_text_attribute(&span->fields, SPAN_ATTRIBUTES, slice_of(key), value);
}

void span_set_number(struct span *span, const char *key, int64_t value)
{
    write_varint_attribute(&span->fields, key, VALUE_INT, (uint64_t)value);
}

void span_set_flag(struct span *span, const char *key, bool value)
{
    write_varint_attribute(&span->fields, key, VALUE_BOOL, value);
}

void span_fail(struct span *span, const char *type, const char *message)
{
    span_set_text(span, "error.type", type);
    size_t status = protobuf_open(&span->fields, SPAN_STATUS);
    protobuf_write_varint(&span->fields, STATUS_CODE, CODE_ERROR);
    protobuf_write_string(&span->fields, STATUS_MESSAGE, shorten(slice_of(message)));
    protobuf_close(&span->fields, status);
}

void span_end(struct span *span, double unix_s)
{
    protobuf_write_fixed64(&span->fields, SPAN_END_TIME, (uint64_t)(unix_s * 1e9));
}

void span_append(const struct span *span, struct buffer *spans)
{
    protobuf_write_bytes(spans, SCOPE_SPANS_SPANS, buffer_slice(&span->fields));
}

void span_describe_resource(struct buffer *resource, struct slice key, struct slice value)
{
    write_text_attribute(resource, RESOURCE_ATTRIBUTES, key, value);
}

void span_write_export(struct buffer *out, struct slice resource, struct slice spans)
{
    size_t resource_spans = protobuf_open(out, REQUEST_RESOURCE_SPANS);
    protobuf_write_bytes(out, RESOURCE_SPANS_RESOURCE, resource);
    size_t scope_spans = protobuf_open(out, RESOURCE_SPANS_SCOPE_SPANS);

    size_t scope = protobuf_open(out, SCOPE_SPANS_SCOPE);
    protobuf_write_bytes(out, SCOPE_NAME, SLICE("kvroute"));
    protobuf_write_bytes(out, SCOPE_VERSION, SLICE(KVROUTE_VERSION));
    protobuf_close(out, scope);

    buffer_append(out, spans);
    protobuf_close(out, scope_spans);
    protobuf_close(out, resource_spans);
}

uint64_t span_read_rejections(struct slice response, struct slice *cause)
{
    struct slice partial = protobuf_find_bytes(response, RESPONSE_PARTIAL_SUCCESS);
    *cause = shorten(protobuf_find_bytes(partial, PARTIAL_SUCCESS_MESSAGE));
    return protobuf_find_varint(partial, PARTIAL_SUCCESS_REJECTED);
}
