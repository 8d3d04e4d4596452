#include "feeds/lmcache/scheme.h"

#include "base/log.h"
#include "key/lmcache_hash.h"

/* A scheme's variant is its algorithm, with this flag. */
static const uint32_t none_extra_keys_flag = 0x100;

struct quirks {
    bool none_extra_keys;
    bool python_3_10;
    bool zero_root;
};

static void extend(const struct chain_scheme *scheme, const struct token_prompt *prompt,
                   size_t first, size_t count, uint64_t previous, uint64_t *keys)
{
    struct lmcache_hash hash = {
        .algorithm = scheme->variant & ~none_extra_keys_flag,
        .none_extra_keys = scheme->variant & none_extra_keys_flag,
        .chunk_tokens = scheme->block_tokens,
        .root = scheme->root,
    };
    lmcache_extend(&hash, prompt, first, count, previous, keys);
}

static enum lmcache_algorithm find_algorithm(const char *name)
{
    static const char *const names[] = {
        [LMCACHE_BUILTIN] = "builtin",         [LMCACHE_SHA256] = "sha256",
        [LMCACHE_SHA256_CBOR] = "sha256_cbor", [LMCACHE_XXHASH] = "xxhash",
        [LMCACHE_XXHASH_CBOR] = "xxhash_cbor",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(names[i], name) == 0)
            return (enum lmcache_algorithm)i;
    }
    return LMCACHE_BUILTIN;
}

static bool read_quirks(const struct strings *words, struct quirks *quirks, struct problem *problem)
{
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        if (strcmp(word, "none-extra-keys") == 0)
            quirks->none_extra_keys = true;
        else if (strcmp(word, "python-3.10") == 0)
            quirks->python_3_10 = true;
        else if (strcmp(word, "zero-root") == 0)
            quirks->zero_root = true;
        else
            return problem_set(problem,
                               "--lmcache-hash-quirks cannot take '%s': it knows none-extra-keys, "
                               "python-3.10 and zero-root",
                               word);
    }
    return true;
}

static struct slice guess_seed(enum lmcache_algorithm algorithm)
{
    bool has_default = algorithm == LMCACHE_SHA256 || algorithm == LMCACHE_SHA256_CBOR;
    log_warning("LMCache's hash seed is not set, so %s. Give every engine the same PYTHONHASHSEED, "
                "and pass it as --lmcache-hash-seed",
                has_default ? "chunks will match only if the engines run a recent vLLM without one"
                            : "chunks are unlikely ever to match");
    return has_default ? SLICE("vllm-none-hash") : SLICE("0");
}

bool lmcache_scheme(const struct options *options, struct chain_scheme *scheme, bool *seeded,
                    struct problem *problem)
{
    struct quirks quirks = {0};
    if (!read_quirks(&options->lmcache_quirks, &quirks, problem))
        return false;

    enum lmcache_algorithm algorithm = find_algorithm(options->lmcache_hash);
    *scheme = (struct chain_scheme){
        .extend = extend,
        .feed = "lmcache",
        .variant = algorithm | (quirks.none_extra_keys ? none_extra_keys_flag : 0),
        .block_tokens = (uint32_t)options->lmcache_chunk_tokens,
        .short_last_block = true, /* If workers do not save it, it is simply never found. */
    };

    struct slice seed = slice_of(options->lmcache_seed);
    *seeded = quirks.zero_root || seed.length > 0;
    if (!*seeded)
        seed = guess_seed(algorithm);
    return quirks.zero_root || lmcache_root(algorithm, seed, quirks.python_3_10, &scheme->root) ||
           problem_set(problem,
                       "--lmcache-hash-seed (or PYTHONHASHSEED) cannot be '%.*s': it must be a "
                       "whole number from 0 to 4294967295",
                       SLICE_PRINT(slice_first(seed, 100)));
}

bool lmcache_scheme_check(const struct options *options, struct problem *problem)
{
    bool seeded;
    if (options->checks_lmcache_seed)
        return lmcache_scheme(options, &(struct chain_scheme){0}, &seeded, problem);
    return read_quirks(&options->lmcache_quirks, &(struct quirks){0}, problem);
}
