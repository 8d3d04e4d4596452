#include "replicas/seed.h"

#include "base/clock.h"
#include "base/hash.h"

#include <stdio.h>

#define VERSION "1"

struct seed_text seed_write(struct seed seed)
{
    if (seed.agreed_unix_ms == 0)
        seed.agreed_unix_ms = (uint64_t)(clock_unix_s() * 1000);
    struct seed_text written;
    snprintf(written.text, sizeof written.text, VERSION " %llu %llu",
             (unsigned long long)seed.value, (unsigned long long)seed.agreed_unix_ms);
    return written;
}

enum seed_outcome seed_compare(struct seed *ours, struct slice stored)
{
    struct seed theirs;
    if (!slice_skip(&stored, VERSION " ") ||
        !slice_to_unsigned(slice_cut(&stored, ' '), &theirs.value) ||
        !slice_to_unsigned(stored, &theirs.agreed_unix_ms))
        return SEED_UNREADABLE;

    if (ours->agreed_unix_ms != 0 && ours->agreed_unix_ms < theirs.agreed_unix_ms)
        return SEED_OUTRANKED;
    *ours = theirs;
    return SEED_ADOPTED;
}

uint32_t seed_mark(uint64_t value)
{
    return (uint32_t)hash_scramble(value);
}
