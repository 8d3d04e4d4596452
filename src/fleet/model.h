/* A name that some engine serves or once served. It lives as long as its fleet. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The part of a request that an engine is asked to do. */
enum role {
    ROLE_WHOLE,
    ROLE_PREFILL,
    ROLE_DECODE,
    ROLE_COUNT,
};

static inline const char *role_name(enum role role)
{
    static const char *const names[] = {"whole", "prefill", "decode"};
    return names[role];
}

struct model {
    _Atomic double tokens_per_byte;
    _Atomic bool is_adapter;
    _Atomic bool is_expected;   /* The operator says that engines for it will come. */
    uint64_t turns[ROLE_COUNT]; /* Of round robin; under the placement lock. */
    size_t position;            /* In the fleet's sorted list; under the fleet's lock. */
    char name[];
};

/* Refines the estimate from what an engine counted in a prompt that was all text. Any thread. */
void model_learn(struct model *model, uint32_t text_bytes, uint32_t prompt_tokens);
