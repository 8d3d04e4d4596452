/* Fast 64-bit hashes. They resist collisions only while their seed is secret. */
#pragma once

#include "base/slice.h"

uint64_t hash_bytes(struct slice bytes, uint64_t seed);

/* Spreads every input bit over the whole result, and loses none (SplitMix64's finaliser). */
static inline uint64_t hash_scramble(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31);
}

/* Extends a chain by one value. Order matters. */
static inline uint64_t hash_chain(uint64_t chain, uint64_t value)
{
    return hash_scramble(chain * 0x9e3779b97f4a7c15U + value + 1);
}
