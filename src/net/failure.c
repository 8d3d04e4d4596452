#include "net/failure.h"

const char *call_failure_name(enum call_failure failure)
{
    static const char *const names[] = {
        [CALL_FAILURE_NONE] = "none",
        [CALL_FAILURE_RESOLVE] = "name_not_resolved",
        [CALL_FAILURE_REFUSED] = "connection_refused",
        [CALL_FAILURE_CONNECT] = "connection_failed",
        [CALL_FAILURE_CLOSED] = "connection_lost",
        [CALL_FAILURE_MALFORMED] = "malformed_reply",
        [CALL_FAILURE_TIMEOUT] = "timeout",
        [CALL_FAILURE_ERROR_EVENT] = "error_event",
        [CALL_FAILURE_LOCAL] = "router_exhausted",
    };
    return names[failure];
}
