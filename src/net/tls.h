/* TLS on one non-blocking socket, for stream.c, which does the waiting. */
#pragma once

#include "base/slice.h"
#include "net/tls_context.h"

#include <sys/types.h>

struct tls {
    SSL *connection;
    const struct tls_context *context;

    /* UV_READABLE or UV_WRITABLE: a read may have to write first, and a write to read. */
    int read_awaits;
    int write_awaits;

    bool has_unread;   /* A read would yield something, though the socket may have nothing. */
    bool was_rejected; /* The peer did not accept our certificate, or the lack of one. */
    int ending;        /* STREAM_ENDED or STREAM_BROKEN, once reading has come to that. */
    const char *fault; /* Lasts as long as the context. */
};

/* `host` is the server to verify, or NULL if we are the server. False means out of memory. */
bool tls_init(struct tls *tls, struct tls_context *context, int descriptor, const char *host);
void tls_free(struct tls *tls);

/* Results are those of the stream functions with the same names. */
int tls_handshake(struct tls *tls);
ssize_t tls_read(struct tls *tls, char *into, size_t capacity);
ssize_t tls_write(struct tls *tls, const struct slice *parts, size_t count);

/* Sends the closing alert. False means that it must be called again, as a write would be. */
bool tls_finish_writing(struct tls *tls);
