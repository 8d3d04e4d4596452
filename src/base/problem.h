/* Why something was refused, in words for the person who asked for it. */
#pragma once

#include "base/macros.h"

#include <stdbool.h>

struct problem {
    char message[512];
};

/* Always returns false, so that a check can end with `return problem_set(...)`. */
bool problem_set(struct problem *problem, const char *format, ...) PRINTF_LIKE(2);
