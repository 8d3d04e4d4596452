/* What an engine did with one attempt. Whose fault a failure was is decided in judge.h. */
#pragma once

#include <stdbool.h>

enum verdict {
    VERDICT_NONE, /* The attempt ended for a reason that says nothing about the engine. */
    VERDICT_SUCCESS,
    VERDICT_BUSY,    /* The engine said that it has no room now. */
    VERDICT_REFUSED, /* The engine said that the request is wrong. */
    VERDICT_ERROR,   /* The engine answered with a server error. */
    VERDICT_LOST,    /* The engine took the request, and then dropped it or reported an error. */
    VERDICT_STALLED, /* The engine took the request, and then made no progress. */
};

static inline enum verdict verdict_of_status(int status)
{
    if (status < 400)
        return VERDICT_SUCCESS;
    if (status == 408 || status == 429 || status == 503)
        return VERDICT_BUSY;
    return status < 500 || status == 501 ? VERDICT_REFUSED : VERDICT_ERROR;
}

/* Whether the engine broke down, rather than serving the request or declining it. */
static inline bool verdict_is_breakdown(enum verdict verdict)
{
    return verdict == VERDICT_ERROR || verdict == VERDICT_LOST || verdict == VERDICT_STALLED;
}

static inline const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {"none",  "success", "busy",   "refused",
                                        "error", "lost",    "stalled"};
    return names[verdict];
}
