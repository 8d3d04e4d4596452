#include "key/token_chain.h"

#include "base/hash.h"

uint64_t token_chain_root(uint64_t seed, struct slice adapter, struct slice salt)
{
    uint64_t root = hash_chain(seed, adapter.length ? hash_bytes(adapter, seed) : 0);
    return hash_chain(root, salt.length ? hash_bytes(salt, seed) : 0);
}

void token_chain_extend(uint64_t seed, uint64_t previous, const uint32_t *ids,
                        uint32_t block_tokens, size_t count, uint64_t *keys)
{
    /* Blocks are hashed apart from the chain, so that the processor can overlap them. */
    for (size_t i = 0; i < count; i++) {
        struct slice block = {(const char *)(ids + i * block_tokens), block_tokens * sizeof *ids};
        previous = hash_chain(previous, hash_bytes(block, seed));
        keys[i] = previous;
    }
}
