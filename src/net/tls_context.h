/* Certificates and trust, read from files, for one side of TLS. Any thread may use a context. */
#pragma once

#include "base/problem.h"
#include "base/url.h"

#include <openssl/types.h>

enum tls_side {
    TLS_SERVER,
    TLS_CLIENT,
};

struct tls_file {
    const char *flag; /* What messages call it. */
    const char *path; /* NULL if not given. */
    const char *pem;  /* If set, the file's contents; `path` then only names them in messages. */
};

struct tls_files {
    struct tls_file certificate;
    struct tls_file key;
    struct tls_file authority; /* A client without one trusts what the system does. */
    bool offers_http2;         /* And nothing else. For a client. */
};

struct tls_context;

/* Borrows the strings of `files`. NULL means that `problem` is set. */
struct tls_context *tls_context_create(enum tls_side side, const struct tls_files *files,
                                       struct problem *problem);
void tls_context_destroy(struct tls_context *context); /* Accepts NULL. */

/* For one thread only. A failed reload keeps what was in use, and is not a change to ask about. */
bool tls_context_files_changed(const struct tls_context *context);
bool tls_context_reload(struct tls_context *context, struct problem *problem);

/* The caller's to free, and untouched by later reloads. NULL means out of memory. */
SSL *tls_context_begin(struct tls_context *context);

/* What to say when a client's handshake fails for want of a file. They name that file's flag. */
const char *tls_context_distrust(const struct tls_context *context);
const char *tls_context_rejection(const struct tls_context *context);

/* Borrows `context` for all the process's calls to https:// URLs. NULL restores the default. */
void tls_set_outgoing(struct tls_context *context);

/* NULL means out of memory. */
struct tls_context *tls_outgoing(void);

/*
 * Has a server that is no engine judged by the system's authorities, and shown no certificate.
 * `*context` is made when first needed, and is the caller's to destroy.
 */
bool tls_trust_as_outsider(struct url *url, struct tls_context **context, struct problem *problem);
