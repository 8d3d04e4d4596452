/*
 * The hash seed that replicas agree on. The first to reach an empty store puts its own there, and
 * the others adopt it. If the store loses it, the seed that was first agreed on earliest wins, so
 * that a newcomer which happens to come first does not cost the others their history.
 */
#pragma once

#include "base/slice.h"

struct seed {
    uint64_t value;
    uint64_t agreed_unix_ms; /* Zero if it has never been in the store. */
};

struct seed_text {
    char text[64];
};

/* What to put in the store. */
struct seed_text seed_write(struct seed seed);

enum seed_outcome {
    SEED_ADOPTED,   /* The stored seed is now ours, or already was. */
    SEED_OUTRANKED, /* Our seed is older, and should replace the stored one. */
    SEED_UNREADABLE,
};

enum seed_outcome seed_compare(struct seed *ours, struct slice stored);

/* Tells seeds apart in a batch. */
uint32_t seed_mark(uint64_t value);
