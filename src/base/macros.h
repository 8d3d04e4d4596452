/* The few expressions that C lacks. */
#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN and MAX */

#define SWAP(left, right)                  \
    do {                                   \
        __typeof__(left) swapped = (left); \
        (left) = (right);                  \
        (right) = swapped;                 \
    } while (0)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)

/* For a function that is mostly given literals, and so shrinks to almost nothing once inlined. */
#define FOLDED static inline __attribute__((always_inline))
