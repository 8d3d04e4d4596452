/* A non-blocking socket on a loop, plain or under TLS, with one deadline. */
#pragma once

#include "base/loop.h"
#include "base/slice.h"
#include "net/tls_context.h"

#include <sys/types.h>

struct stream;

/* Each may close the stream, or hand it to another owner. */
struct stream_events {
    void (*readable)(void *owner);
    void (*writable)(void *owner);
    void (*expired)(void *owner);
    void (*evicted)(void *owner); /* Only for an idle stream, which it must close. */
};

enum {
    STREAM_ENDED = -1,
    STREAM_BROKEN = -2, /* stream_fault says why. */
    STREAM_PARTS_MAX = 32,
    STREAM_SMALL_BYTES_MAX = 4096, /* Copying so much costs less than a system call can save. */
    STREAM_SCRATCH_BYTES = 65536,

    /* What one connection may move before the others get their turn, however fast its peer is. */
    STREAM_TURN_BYTES_MAX = 1 << 20,
};

/* Takes `descriptor` even on failure, which is NULL and means out of memory. */
struct stream *stream_open(struct loop *loop, int descriptor);
void stream_close(struct stream *stream); /* Accepts NULL. No event follows. */

void stream_own(struct stream *stream, const struct stream_events *events, void *owner);
int stream_descriptor(const struct stream *stream);

/*
 * Turns TLS on, before any read or write. `host` is the server to verify, or NULL if we are the
 * server, whose first reads then make the handshake. False means out of memory.
 */
bool stream_secure(struct stream *stream, struct tls_context *context, const char *host);

/* 1 when done, 0 to be called again when readable, or STREAM_BROKEN. */
int stream_handshake(struct stream *stream);

void stream_want_read(struct stream *stream, bool wanted);
void stream_want_write(struct stream *stream, bool wanted);

/*
 * Brings one `writable` event before the loop next waits, unless stream_want_write is called first.
 * Small writes cost less in a row than each amid other work, which evicts the kernel's code from
 * the processor's caches.
 */
void stream_write_soon(struct stream *stream);

void stream_set_deadline(struct stream *stream, double delay_s);
void stream_clear_deadline(struct stream *stream);

/* An idle stream may be evicted when descriptors run short. Each call starts its idle time anew. */
void stream_set_idle(struct stream *stream, bool is_idle);

/*
 * Evicts up to `count` of the loop's streams, the longest idle first, and none that has been idle
 * for under a second. Call it straight from the loop, when no other stream's event is running.
 */
void stream_evict_idle(struct loop *loop, size_t count);

/* How many streams are open in the whole process. */
size_t stream_count(void);

/* Whether a read would bring bytes, or the end, right now. */
bool stream_has_input(const struct stream *stream);

/*
 * Bytes moved, which may be none; or STREAM_ENDED or STREAM_BROKEN. A write must start with all
 * that the last one left over, though that may have moved in memory.
 */
ssize_t stream_read(struct stream *stream, char *into, size_t capacity);
ssize_t stream_write(struct stream *stream, const struct slice *parts, size_t count);

/* Straight after STREAM_BROKEN: lasting text, and whether the peer refused us as a TLS client. */
const char *stream_fault(const struct stream *stream);
bool stream_was_rejected(const struct stream *stream);

/* Whether the peer's kernel has yet to acknowledge some of what was written. */
bool stream_has_unacknowledged_bytes(const struct stream *stream);

/* Tells the peer that nothing more will be written and, under TLS, whether it has the `whole`. */
void stream_finish_writing(struct stream *stream, bool whole);

/* This thread's space to read into, so that a waiting connection holds no buffer of its own. */
char *stream_scratch(void);
