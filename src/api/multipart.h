/* Walks a multipart/form-data body, either in place or as its bytes arrive. */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"

enum {
    MULTIPART_BOUNDARY_MAX = 200
};

struct multipart {
    struct slice rest; /* Follows a delimiter. */
    char delimiter[MULTIPART_BOUNDARY_MAX + 4];
    size_t delimiter_length;
    const char *fault; /* Set when multipart_next stops early. */
};

struct multipart_part {
    struct slice name;
    struct slice content;
    struct slice filename; /* Absent unless the part is a file. */
};

void multipart_open(struct multipart *form, struct slice content_type, struct slice body);

/* False at the end of the form, and on a fault. */
bool multipart_next(struct multipart *form, struct multipart_part *part);

/* Holds only the bytes last added, and the end of those before that may have begun a delimiter. */
struct multipart_stream {
    struct multipart form; /* Its `rest` is what is unread of `bytes`. */
    struct buffer bytes;
    bool is_at_head;
    bool has_begun;
    bool has_ended;
};

enum multipart_event {
    MULTIPART_HEAD,    /* A part begins, with this name and filename. */
    MULTIPART_CONTENT, /* This is some more of that part. */
    MULTIPART_MORE,    /* More bytes are needed. */
    MULTIPART_END,
    MULTIPART_FAULT, /* `form.fault` says what is wrong. */
};

void multipart_stream_open(struct multipart_stream *stream, struct slice content_type);
void multipart_stream_free(struct multipart_stream *stream);

/* Ends the life of the slices in earlier events. False means out of memory. */
bool multipart_stream_add(struct multipart_stream *stream, struct slice bytes);
enum multipart_event multipart_stream_next(struct multipart_stream *stream,
                                           struct multipart_part *part);
