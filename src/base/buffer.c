#include "base/buffer.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    CAPACITY_MIN = 256
};

bool buffer_resize(struct buffer *buffer, size_t capacity)
{
    char *data = buffer->failed ? NULL : realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (extra <= buffer->capacity - buffer->length)
        return !buffer->failed;
    size_t doubled = MAX(2 * buffer->capacity, CAPACITY_MIN);
    return buffer_resize(buffer, MAX(doubled, buffer->length + extra));
}

bool buffer_push_slice(struct buffer *buffer, struct slice bytes)
{
    if (!buffer_reserve(buffer, sizeof bytes.length + bytes.length)) {
        buffer->failed = false;
        return false;
    }
    BUFFER_PUSH(buffer, bytes.length);
    buffer_append(buffer, bytes);
    return true;
}

struct slice buffer_next_slice(struct slice *rest)
{
    size_t length;
    memcpy(&length, rest->data, sizeof length);
    struct slice bytes = {rest->data + sizeof length, length};
    *rest = slice_after(*rest, sizeof length + length);
    return bytes;
}

void buffer_append_unsigned(struct buffer *buffer, uint64_t value)
{
    char digits[20];
    char *end = digits + sizeof digits;
    char *start = end;
    do {
        *--start = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    buffer_append(buffer, slice_between(start, end));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(buffer, format, arguments);
    va_end(arguments);
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
    /* The first pass usually fits; if not, it has measured what the second needs. */
    for (size_t needed = 1; buffer_reserve(buffer, needed);) {
        size_t room = buffer->capacity - buffer->length;
        va_list copy;
        va_copy(copy, arguments);
        int length = vsnprintf(buffer->data + buffer->length, room, format, copy);
        va_end(copy);

        if (length < 0) {
            buffer->failed = true;
        } else if ((size_t)length < room) {
            buffer->length += (size_t)length;
            return;
        }
        needed = (size_t)length + 1;
    }
}

void buffer_consume(struct buffer *buffer, size_t length)
{
    buffer->length -= length;
    if (buffer->length > 0 && length > 0)
        memmove(buffer->data, buffer->data + length, buffer->length);
}

void buffer_free(struct buffer *buffer)
{
    if (buffer->data) /* Most were never used, and this spares them a call. */
        free(buffer->data);
    *buffer = (struct buffer){0};
}
