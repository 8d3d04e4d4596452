#include "base/random.h"

#include "base/invariant.h"

#include <unistd.h>

uint64_t random_seed(void)
{
    uint64_t seed = 0;
    INVARIANT(getentropy(&seed, sizeof seed) == 0);
    return seed;
}
