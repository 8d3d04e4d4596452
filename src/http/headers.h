/* Header lines, read where they lie. `lines` is any number of validated "name: value\r\n". */
#pragma once

#include "base/buffer.h"

/* Of a message's Connection headers together. */
enum {
    HTTP_CONNECTION_BYTES_MAX = 512
};

struct http_header {
    struct slice name;
    struct slice value;
    struct slice line; /* With its line ending. */
};

bool http_next_header(struct slice *lines, struct http_header *header);

/* The first value of that name, or absent. */
struct slice http_find_header(struct slice lines, const char *name);

/* A name's bit in a set of names, which can so rule most others out without a search. */
FOLDED uint64_t http_name_bit(struct slice name)
{
    if (name.length == 0)
        return 1;
    size_t first = (unsigned char)name.data[0] | 0x20U;
    size_t last = (unsigned char)name.data[name.length - 1] | 0x20U;
    return UINT64_C(1) << (name.length * 11 + first * 3 + last) % 64;
}

/* Whether a Content-Type value is of this type, whatever its parameters. */
bool http_is_media_type(struct slice content_type, const char *type);

#define HTTP_WEBSOCKET_HEADERS "connection: upgrade\r\nupgrade: websocket\r\n"

/* Whether the lines say what those two do, in whatever words. */
bool http_names_websocket(struct slice lines);

/* The wait that a Retry-After value asks for, up to the bound. Zero if it is absent or unreadable.
 */
double http_retry_after_s(struct slice value);
#define HTTP_RETRY_AFTER_S_MAX 300.0

/* Control characters in `value` become spaces, so that it cannot start another header. */
void http_write_header(struct buffer *out, const char *name, struct slice value);
void http_write_number_header(struct buffer *out, const char *name, uint64_t value);

void http_write_bearer(struct buffer *out, const char *token);
