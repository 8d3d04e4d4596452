/* Why a stream cannot be continued on another engine. docs/continuation.md explains each. */
#pragma once

#include <stddef.h>

/* clang-format off */
#define OBSTACLES(X) \
    X(NONE, NULL) \
    X(DISABLED, "disabled") \
    X(ROUTE, "route") \
    X(UNKNOWN_ENGINE, "unknown_engine") \
    X(PINNED, "pinned") \
    X(BUDGET, "budget") \
    X(TOOL_CALL, "tool_call") \
    X(GRAMMAR, "grammar") \
    X(CHOICES, "several_choices") \
    X(PARAMETER, "parameter") \
    X(REASONING, "reasoning") \
    X(CHARACTER, "inside_character") \
    X(OUTSIDE_TEXT, "outside_text") \
    X(UNREADABLE, "unreadable") \
    X(NO_ENGINE, "no_engine") \
    X(LIMIT, "limit") \
    X(MISMATCH, "mismatch") \
    X(FAILED, "failed")

#define AS_OBSTACLE(identifier, name) OBSTACLE_##identifier,
enum obstacle { OBSTACLES(AS_OBSTACLE) };
/* clang-format on */

static inline const char *obstacle_name(enum obstacle obstacle)
{
#define AS_OBSTACLE_NAME(identifier, name) name,
    static const char *const names[] = {OBSTACLES(AS_OBSTACLE_NAME)};
    return names[obstacle];
}
