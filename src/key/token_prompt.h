/* A prompt as the engine will see it. Everything is borrowed. */
#pragma once

#include "base/slice.h"

struct token_prompt {
    const uint32_t *ids;
    size_t count;
    struct slice adapter; /* The LoRA adapter's name, or absent. */
    struct slice salt;    /* The request's cache_salt, or absent. */
};
