#pragma once

#include <stdint.h>

/* A slower tier keeps a copy of what the faster ones hold, so each size includes those below. */
struct cache_size {
    uint32_t tokens;
    uint32_t fast_tokens;   /* In the GPU's memory. */
    uint32_t memory_tokens; /* In that or the host's. Zero if no tier is slower than the host's. */
};
