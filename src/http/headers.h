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

/* Whether a Content-Type value is of this type, whatever its parameters. */
bool http_is_media_type(struct slice content_type, const char *type);

/*
 * Appends the lines that a proxy passes on: all but hop-by-hop headers, the framing, and the names
 * in `dropped`, which ends with NULL.
 */
void http_forward_headers(struct buffer *out, struct slice lines, const char *const *dropped);

/* Control characters in `value` become spaces, so that it cannot start another header. */
void http_write_header(struct buffer *out, const char *name, struct slice value);
void http_write_number_header(struct buffer *out, const char *name, uint64_t value);

void http_write_bearer(struct buffer *out, const char *token);
