/*
 * Owned, growable bytes; all zeros is an empty buffer. Running out of memory sets `failed` and
 * turns later appends into no-ops, so that a writer checks once, at the end.
 */
#pragma once

#include "base/macros.h"
#include "base/slice.h"

#include <stdarg.h>

struct buffer {
    char *data;
    size_t length;
    size_t capacity;
    bool failed;
};

/* Makes the capacity exactly `capacity`, which is not below the length. */
bool buffer_resize(struct buffer *buffer, size_t capacity);

/* Makes room for `extra` more bytes. */
bool buffer_reserve(struct buffer *buffer, size_t extra);

static inline void buffer_append(struct buffer *buffer, struct slice bytes)
{
    if (!bytes.data || bytes.length == 0 || buffer->failed)
        return;
    bool fits = buffer->data && bytes.length <= buffer->capacity - buffer->length;
    if (!fits && (!buffer_reserve(buffer, bytes.length) || !buffer->data))
        return;
    memcpy(buffer->data + buffer->length, bytes.data, bytes.length);
    buffer->length += bytes.length;
}

static inline void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, slice_of(text));
}

static inline void buffer_append_byte(struct buffer *buffer, char byte)
{
    buffer_append(buffer, (struct slice){&byte, 1});
}

/* For a buffer that holds an array of values rather than text. */
#define BUFFER_PUSH(buffer, value) \
    buffer_append(buffer, (struct slice){(const char *)&(value), sizeof(value)})

/* For one that holds slices, each after its length. On failure it is left as it was. */
bool buffer_push_slice(struct buffer *buffer, struct slice bytes);
struct slice buffer_next_slice(struct slice *rest);

void buffer_append_unsigned(struct buffer *buffer, uint64_t value);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments);

/* Drops the first `length` bytes. */
void buffer_consume(struct buffer *buffer, size_t length);

/* Empties the buffer and keeps its memory. */
static inline void buffer_clear(struct buffer *buffer)
{
    buffer->length = 0;
    buffer->failed = false;
}

/* Leaves an empty buffer, ready for use again. */
void buffer_free(struct buffer *buffer);

static inline struct slice buffer_slice(const struct buffer *buffer)
{
    return (struct slice){buffer->data ? buffer->data : "", buffer->length};
}
