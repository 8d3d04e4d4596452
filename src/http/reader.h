/* Finds the head and body of HTTP/1.x messages, in either direction, as their bytes arrive. */
#pragma once

#include "http/headers.h"

#include <llhttp.h>

enum {
    HTTP_HEAD_BYTES_MAX = 65536,
    HTTP_HEADERS_MAX = 256,
};

enum http_body_length {
    HTTP_LENGTH_CHUNKED = -1,
    HTTP_LENGTH_UNDECLARED = -2, /* For a request, no body; for a reply, all until the close. */
};

/* The slices point into `text`, which the holder frees. */
struct http_head {
    struct buffer text;
    struct slice start_line;
    struct slice headers;
    uint64_t names; /* The http_name_bit of each. */
    int64_t length; /* Or an http_body_length. */
    int status;
    bool keep_alive;
    bool version_1_0;
};

/* The first value of that header, or absent. */
FOLDED struct slice http_head_find(const struct http_head *head, const char *name)
{
    bool may_have = head->names & http_name_bit(slice_of(name));
    return may_have ? http_find_header(head->headers, name) : NO_SLICE;
}

struct http_reader {
    llhttp_t parser;
    struct buffer head_text;
    struct slice body;
    const char *fault; /* After HTTP_READ_INVALID. */
    bool in_body;
    bool complete;
};

/* Unread bytes, which the reader may rearrange. */
struct http_input {
    char *data;
    size_t length;
};

enum http_read {
    HTTP_READ_MORE,
    HTTP_READ_DONE,
    HTTP_READ_INVALID,
    HTTP_READ_TOO_LARGE,
    HTTP_READ_NO_MEMORY,
};

/* Readies the reader, which starts as all zeros, for the next message. */
void http_reader_reset(struct http_reader *reader, llhttp_type_t type);
void http_reader_free(struct http_reader *reader);

/* Takes bytes from `input` up to the end of the head, which on HTTP_READ_DONE is the caller's. */
enum http_read http_read_head(struct http_reader *reader, struct http_input *input,
                              struct http_head *head);

/*
 * Then takes bytes up to the end of the message; call it at least once, even with none. Chunks are
 * joined in place, so one read from the socket yields one `body`, also if a fault follows it.
 */
enum http_read http_read_body(struct http_reader *reader, struct http_input *input,
                              struct slice *body);

/* Between the two, for a reply that has no body whatever its head says. */
void http_reader_expect_no_body(struct http_reader *reader);
