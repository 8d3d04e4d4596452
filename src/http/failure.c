#include "http/failure.h"

const char *http_failure_name(enum http_failure failure)
{
    static const char *const names[] = {
        [HTTP_FAILURE_NONE] = "none",
        [HTTP_FAILURE_RESOLVE] = "name_not_resolved",
        [HTTP_FAILURE_REFUSED] = "connection_refused",
        [HTTP_FAILURE_CONNECT] = "connection_failed",
        [HTTP_FAILURE_CLOSED] = "connection_lost",
        [HTTP_FAILURE_MALFORMED] = "malformed_reply",
        [HTTP_FAILURE_TIMEOUT] = "timeout",
        [HTTP_FAILURE_ERROR_EVENT] = "error_event",
        [HTTP_FAILURE_LOCAL] = "router_exhausted",
    };
    return names[failure];
}
