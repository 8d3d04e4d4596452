/* Checks on our own logic. They stay on in releases; the world's faults are returned instead. */
#pragma once

#include <stddef.h>

#define INVARIANT(condition) \
    ((condition) ? (void)0 : invariant_failed(#condition, __FILE__, __LINE__))

_Noreturn void invariant_failed(const char *condition, const char *file, int line);
