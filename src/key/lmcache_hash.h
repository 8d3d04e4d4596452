/*
 * LMCache's chunk keys. Each is a hash of the Python tuple (previous key, tokens, extra keys), so
 * this reproduces Python's own hash, its pickle format and canonical CBOR for that one shape.
 */
#pragma once

#include "key/token_prompt.h"

enum lmcache_algorithm {
    LMCACHE_BUILTIN,
    LMCACHE_SHA256,
    LMCACHE_SHA256_CBOR,
    LMCACHE_XXHASH,
    LMCACHE_XXHASH_CBOR,
};

struct lmcache_hash {
    enum lmcache_algorithm algorithm;
    bool none_extra_keys; /* Older workers end the tuple with None, not with an empty tuple. */
    uint32_t chunk_tokens;
    uint64_t root; /* Stands for the key before the first chunk. */
};

/*
 * The root that goes with the text of PYTHONHASHSEED. False means that Python would not take the
 * text, or under the builtin hash would not hash the same way twice with it.
 */
bool lmcache_root(enum lmcache_algorithm algorithm, struct slice seed, bool python_3_10,
                  uint64_t *root);

/*
 * Writes the keys of chunks `first` to `first + count`, of which the prompt's last may be short.
 * `previous` is the key before them, unless `first` is zero. Without memory, keys are zero.
 */
void lmcache_extend(const struct lmcache_hash *hash, const struct token_prompt *prompt,
                    size_t first, size_t count, uint64_t previous, uint64_t *keys);
