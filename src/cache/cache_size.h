#pragma once

#include <stdint.h>

/* A slower tier keeps a copy of what the faster ones hold, so `tokens` includes `fast_tokens`. */
struct cache_size {
    uint32_t tokens;
    uint32_t fast_tokens; /* In the GPU's memory. */
};
