/* Where the API server is, and how we prove who we are. */
#pragma once

#include "base/buffer.h"
#include "base/url.h"
#include "net/tls_context.h"

/* Starts as all zeros, and owns its strings. */
struct kube_credentials {
    struct url server;
    struct tls_files tls;
    const char *token;
    const char *token_path;    /* Wins over `token`. The file is replaced as tokens rotate. */
    const char *own_namespace; /* NULL outside a cluster. */
    struct buffer strings;     /* An array of char *, which the credentials own. */
};

void kube_credentials_free(struct kube_credentials *credentials);

/* Appends the Authorization line as it stands now, if there is a token. */
bool kube_credentials_write(const struct kube_credentials *credentials, struct buffer *head,
                            struct problem *problem);

/* A string that lasts as long as the credentials. NULL, and `strings.failed`, without memory. */
char *kube_credentials_keep(struct kube_credentials *credentials, const char *format, ...)
    PRINTF_LIKE(2);
