/* Pseudo-random numbers: repeatable from a seed, and not for secrets. */
#pragma once

#include "base/hash.h"

struct random {
    uint64_t state;
};

static inline uint64_t random_next(struct random *random)
{
    random->state += 0x9e3779b97f4a7c15U;
    return hash_scramble(random->state);
}

/* Uniform in [0, 1). */
static inline double random_fraction(struct random *random)
{
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

/* From the operating system; fit for a secret. */
uint64_t random_seed(void);
