/* The ways in which a call to a server can end without a whole reply. */
#pragma once

#include <stdbool.h>

enum call_failure {
    CALL_FAILURE_NONE,
    CALL_FAILURE_RESOLVE,
    CALL_FAILURE_REFUSED,
    CALL_FAILURE_CONNECT,
    CALL_FAILURE_CLOSED,
    CALL_FAILURE_MALFORMED,
    CALL_FAILURE_TIMEOUT,
    CALL_FAILURE_ERROR_EVENT, /* Only the owner of a call can find this one, in a stream. */
    CALL_FAILURE_LOCAL,       /* We ran out of memory or descriptors; the server is not to blame. */
};

static inline bool call_failed_to_connect(enum call_failure failure)
{
    return failure == CALL_FAILURE_RESOLVE || failure == CALL_FAILURE_REFUSED ||
           failure == CALL_FAILURE_CONNECT;
}

/* A fixed word, fit for a metric label. */
const char *call_failure_name(enum call_failure failure);
