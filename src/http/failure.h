/* The ways in which a call to a server can end without a whole reply. */
#pragma once

#include <stdbool.h>

enum http_failure {
    HTTP_FAILURE_NONE,
    HTTP_FAILURE_RESOLVE,
    HTTP_FAILURE_REFUSED,
    HTTP_FAILURE_CONNECT,
    HTTP_FAILURE_CLOSED,
    HTTP_FAILURE_MALFORMED,
    HTTP_FAILURE_TIMEOUT,
    HTTP_FAILURE_ERROR_EVENT, /* Only the owner of a call can find this one, in a stream. */
    HTTP_FAILURE_LOCAL,       /* We ran out of memory or descriptors; the server is not to blame. */
};

static inline bool http_failed_to_connect(enum http_failure failure)
{
    return failure == HTTP_FAILURE_RESOLVE || failure == HTTP_FAILURE_REFUSED ||
           failure == HTTP_FAILURE_CONNECT;
}

/* A fixed word, fit for a metric label. */
const char *http_failure_name(enum http_failure failure);
