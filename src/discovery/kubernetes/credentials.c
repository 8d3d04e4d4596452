#include "discovery/kubernetes/credentials.h"

#include "config/document.h"

#include <stdio.h>
#include <stdlib.h>

char *kube_credentials_keep(struct kube_credentials *credentials, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    bool made = buffer_reserve(&credentials->strings, sizeof text) &&
                vasprintf(&text, format, arguments) >= 0;
    va_end(arguments);

    credentials->strings.failed |= !made;
    BUFFER_PUSH(&credentials->strings, text);
    return made ? text : NULL;
}

void kube_credentials_free(struct kube_credentials *credentials)
{
    char **strings = (char **)credentials->strings.data;
    for (size_t i = 0; i < credentials->strings.length / sizeof *strings; i++)
        free(strings[i]);
    buffer_free(&credentials->strings);
}

static bool write_token(struct slice token, const char *origin, struct buffer *head,
                        struct problem *problem)
{
    slice_skip(&token, "\xef\xbb\xbf");
    token = slice_trim(token);
    if (!slice_is_word(token))
        return problem_set(problem, "the token in %s is not one word of printable ASCII", origin);

    buffer_printf(head, "authorization: Bearer %.*s\r\n", SLICE_PRINT(token));
    return true;
}

bool kube_credentials_write(const struct kube_credentials *credentials, struct buffer *head,
                            struct problem *problem)
{
    const char *path = credentials->token_path;
    if (!path)
        return !credentials->token ||
               write_token(slice_of(credentials->token), "the kubeconfig", head, problem);

    struct buffer token = {0};
    bool written = document_read_file(path, &token, problem) &&
                   write_token(buffer_slice(&token), path, head, problem);
    buffer_free(&token);
    return written;
}
