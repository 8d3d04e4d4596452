#pragma once

#include <stdint.h>

/* One KV cache, for the life of one process. */
struct holder {
    uint32_t slot;
    uint64_t identity; /* Not zero. What a slot held under an earlier identity earns nothing. */
};
