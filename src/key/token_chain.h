/* Keys for blocks of token ids. Each stands for its block and for everything before it. */
#pragma once

#include "base/slice.h"

/* What precedes a prompt's first block. An empty adapter or salt is the same as none. */
uint64_t token_chain_root(uint64_t seed, struct slice adapter, struct slice salt);

/* Writes the keys of the `count` whole blocks at `ids`, which follow the key `previous`. */
void token_chain_extend(uint64_t seed, uint64_t previous, const uint32_t *ids,
                        uint32_t block_tokens, size_t count, uint64_t *keys);
