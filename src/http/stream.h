/* A non-blocking socket on a loop, with one deadline. It buffers nothing. */
#pragma once

#include "base/loop.h"
#include "base/slice.h"

#include <sys/types.h>

struct stream;

/* Each may close the stream, or hand it to another owner. */
struct stream_events {
    void (*readable)(void *owner);
    void (*writable)(void *owner);
    void (*expired)(void *owner);
};

enum {
    STREAM_ENDED = -1,
    STREAM_BROKEN = -2, /* With errno set. */
    STREAM_PARTS_MAX = 32,
    STREAM_SCRATCH_BYTES = 65536,
};

/* Takes `descriptor` even on failure, which is NULL and means out of memory. */
struct stream *stream_open(struct loop *loop, int descriptor);
void stream_close(struct stream *stream); /* Accepts NULL. No event follows. */

void stream_own(struct stream *stream, const struct stream_events *events, void *owner);
int stream_descriptor(const struct stream *stream);

void stream_want_read(struct stream *stream, bool wanted);
void stream_want_write(struct stream *stream, bool wanted);
void stream_set_deadline(struct stream *stream, double delay_s);
void stream_clear_deadline(struct stream *stream);

/* Bytes moved, which may be none; or STREAM_ENDED or STREAM_BROKEN. */
ssize_t stream_read(struct stream *stream, char *into, size_t capacity);
ssize_t stream_write(struct stream *stream, const struct slice *parts, size_t count);

/* Tells the peer that nothing more will be written. */
void stream_finish_writing(struct stream *stream);

/* This thread's space to read into, so that a waiting connection holds no buffer of its own. */
char *stream_scratch(void);
