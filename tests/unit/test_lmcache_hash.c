/* The expected keys were computed with CPython 3.12 and the pickle, cbor2 and xxhash packages. */
#include "unit.h"

#include "base/macros.h"
#include "key/lmcache_hash.h"

static uint32_t ids[60000];

static struct token_prompt prompt_of(size_t count)
{
    for (size_t i = 0; i < count; i++)
        ids[i] = (uint32_t)((7919 * i + 13) % 151000);
    return (struct token_prompt){ids, count};
}

static uint64_t root_of(enum lmcache_algorithm algorithm, const char *seed, bool python_3_10)
{
    uint64_t root = 0;
    assert_true(!seed || lmcache_root(algorithm, slice_of(seed), python_3_10, &root));
    return root;
}

static uint64_t first_key(enum lmcache_algorithm algorithm, uint64_t root, bool none_extra_keys,
                          struct token_prompt prompt)
{
    struct lmcache_hash hash = {algorithm, none_extra_keys, (uint32_t)prompt.count, root};
    uint64_t key;
    lmcache_extend(&hash, &prompt, 0, 1, 0, &key);
    return key;
}

/* clang-format off */
static const struct {
    enum lmcache_algorithm algorithm;
    bool none_extra_keys;
    const char *seed; /* NULL for a root of zero. */
    uint64_t chain[4]; /* The root, two whole chunks and a short one. */
} chains[] = {
    {LMCACHE_BUILTIN, false, "0",
     {5313149338359954478U, -2020349206752227556U, 6922921517555972498U, 7937759132922611772U}},
    {LMCACHE_BUILTIN, false, "123",
     {-6197052367682486848U, -3682981684905797835U, -2672138930326532080U, 6171584175153662356U}},
    {LMCACHE_BUILTIN, true, "123",
     {-6197052367682486848U, -7462276414440165745U, -861120483730517229U, 6512554748873016510U}},
    {LMCACHE_BUILTIN, false, NULL,
     {0U, -5735714404071939816U, -3646571630471233921U, -8474379939432752952U}},
    {LMCACHE_SHA256, false, "123",
     {9586134646695032695U, 12841580841033660264U, 1081331158639201034U, 5707737206460182183U}},
    {LMCACHE_SHA256_CBOR, false, "0",
     {5625442194607170974U, 7071788082716657152U, 824444915440188578U, 17529525517278172770U}},
    {LMCACHE_SHA256_CBOR, false, "123",
     {11238094321407495752U, 6851734526195449996U, 11828758414263816131U, 15799136644183353240U}},
    {LMCACHE_SHA256_CBOR, false, "vllm-none-hash",
     {11230124004819357437U, 16400717512807442554U, 7490023657092784614U, 7871962920391792140U}},
    {LMCACHE_XXHASH, false, "123",
     {13899401362505310720U, 18287098776122863846U, 13943033021967111159U, 1900448775031146713U}},
    {LMCACHE_XXHASH_CBOR, false, "123",
     {2001392259547620755U, 15210979261094044327U, 4251561833564985971U, 15706639030054242906U}},
};

static const struct {
    size_t count;
    uint64_t root;
    bool none_extra_keys;
    uint64_t builtin;
    uint64_t sha256;
    uint64_t xxhash_cbor;
} edges[] = {
    {1, 0x17, false, 0x4d57e74ec6853882, 0xa33c0668190b6cc5, 0x34815d98f253507f},
    {2, 0x100, true, 0xde6037eb161001c8, 0x1c03ffb121a65785, 0xd4dbc58be147290b},
    {3, 0x7fffffff, false, 0xd76280ea714e1258, 0xd476d0bee2712ed3, 0xef9d41e602e24db2},
    {4, 0x80000000, false, 0x0278a816f2ca113c, 0xd0c856eaf133dc7e, 0xecbc45df56e42d0c},
    {24, 0x10000000000, true, 0xa96a21d601c6ff54, 0xc5f76bcd4f2fb4bb, 0x96b96d65b49bf873},
    {5, 0x8000000000000000, false, 0xd1783b559d08e952, 0xc8629d6674c34296, 0x35fa2b41ef735e37},
    {5, 0xffffffffffffffff, false, 0xf768451636199fdf, 0x0de1a35e874c01e7, 0x3aeb3a04bfd25c7f},
    {15867, 0x0, false, 0x2b31758f0cd4f2bf, 0x695e2ff4833fcf56, 0xc7566951c9f9ba50},
    {15866, 0x0, false, 0x9523dabea407e95a, 0xf52a430a52b834a8, 0x6403a56fc56a8147},
    {15866, 0x100, false, 0xd4e757d53e26be97, 0x50baefa9d46925ab, 0x918b30e5352595a3},
    {15866, 0x10000, false, 0x167267f6d10441a1, 0x839dbb811710f975, 0xea49f6b28d5230a1},
    {60000, 0x0, false, 0x57bf80a82804e25a, 0x97cd8869f5edaa22, 0xa7c945305975d283},
};
/* clang-format on */

TEST(every_algorithm_gives_the_chain_that_python_does)
{
    struct token_prompt prompt = prompt_of(600);
    for (size_t i = 0; i < COUNT_OF(chains); i++) {
        uint64_t chain[4] = {root_of(chains[i].algorithm, chains[i].seed, false)};
        struct lmcache_hash hash = {chains[i].algorithm, chains[i].none_extra_keys, 256, chain[0]};
        lmcache_extend(&hash, &prompt, 0, 1, 0, &chain[1]);
        lmcache_extend(&hash, &prompt, 1, 2, chain[1], &chain[2]);
        assert_memory_equal(chain, chains[i].chain, sizeof chain);
    }
}

/* Short tuples, each width of integer, and chunks that end at or beyond a pickle's first frame. */
TEST(encodings_change_form_where_pythons_do)
{
    for (size_t i = 0; i < COUNT_OF(edges); i++) {
        struct token_prompt prompt = prompt_of(edges[i].count);
        uint64_t root = edges[i].root;
        bool none = edges[i].none_extra_keys;
        assert_int_equal(first_key(LMCACHE_BUILTIN, root, none, prompt), edges[i].builtin);
        assert_int_equal(first_key(LMCACHE_SHA256, root, none, prompt), edges[i].sha256);
        assert_int_equal(first_key(LMCACHE_XXHASH_CBOR, root, none, prompt), edges[i].xxhash_cbor);
    }

    struct token_prompt small = {(const uint32_t[]){1, 2, 3}, 3};
    assert_int_equal(first_key(LMCACHE_BUILTIN, 0, false, small), 7754693342585032853U);
}

TEST(python_3_10_has_another_root)
{
    uint64_t root = root_of(LMCACHE_BUILTIN, "123", true);
    assert_int_equal(root, 5058693379651968498U);
    assert_int_equal(first_key(LMCACHE_BUILTIN, root, false, prompt_of(256)), 2593053913017396723U);
}

TEST(the_builtin_hash_needs_a_seed_that_python_takes)
{
    uint64_t root;
    assert_true(lmcache_root(LMCACHE_BUILTIN, SLICE("4294967295"), false, &root));
    assert_false(lmcache_root(LMCACHE_BUILTIN, SLICE("4294967296"), false, &root));
    assert_false(lmcache_root(LMCACHE_BUILTIN, SLICE("random"), false, &root));
}

RUN_TESTS(CASE(every_algorithm_gives_the_chain_that_python_does),
          CASE(encodings_change_form_where_pythons_do), CASE(python_3_10_has_another_root),
          CASE(the_builtin_hash_needs_a_seed_that_python_takes))
