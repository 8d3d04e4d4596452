/*
 * Consistent hashing without a shared ring. Each target keeps its own points, so a ring of exactly
 * the request's candidates never has to be built.
 */
#pragma once

#include "policy/policy.h"

enum {
    RING_POINTS = 160
};
enum ring {
    RING_MD5,
    RING_FURC,
    RING_COUNT
};

struct rings {
    uint64_t points[RING_COUNT][RING_POINTS]; /* Sorted. */
};

/* The caller frees it. NULL means out of memory. */
struct rings *rings_create(const char *name);

/* The candidate with the first point at or above `position`, wrapping round. */
size_t ring_owner(const struct policy_query *query, enum ring ring, uint64_t position);
