/* Which program an engine is. */
#pragma once

enum engine_make {
    MAKE_UNKNOWN,
    MAKE_VLLM,
    MAKE_SGLANG,
    MAKE_LLAMA_CPP,
};

/* A set of makes has a bit for each. */
#define MAKE_BIT(make) (1U << (make))
#define KNOWN_MAKES (MAKE_BIT(MAKE_VLLM) | MAKE_BIT(MAKE_SGLANG) | MAKE_BIT(MAKE_LLAMA_CPP))
