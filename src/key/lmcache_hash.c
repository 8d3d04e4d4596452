#include "key/lmcache_hash.h"

#include "base/buffer.h"

#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <xxhash.h>

struct chunk {
    uint64_t previous;
    const uint32_t *ids;
    size_t count;
    bool none_extra_keys;
};

/* CPython's hash(), on a 64-bit machine. */

static const uint64_t prime_1 = 11400714785074694791U;
static const uint64_t prime_2 = 14029467366897019727U;
static const uint64_t prime_5 = 2870177450012600261U;
static const uint64_t hash_of_none = 0xfca86420U; /* Constant since Python 3.12. */

/* No hash is -1, which CPython keeps for errors. */
static uint64_t avoid_minus_one(uint64_t hash)
{
    return hash == UINT64_MAX ? UINT64_MAX - 1 : hash;
}

static uint64_t hash_of_integer(uint64_t bits)
{
    const uint64_t modulus = (UINT64_C(1) << 61) - 1;
    return avoid_minus_one(bits >> 63 ? -(-bits % modulus) : bits % modulus);
}

static uint64_t tuple_add(uint64_t state, uint64_t item_hash)
{
    state += item_hash * prime_2;
    return (state << 31 | state >> 33) * prime_1;
}

static uint64_t tuple_finish(uint64_t state, size_t length)
{
    state += length ^ prime_5 ^ 3527539U;
    return state == UINT64_MAX ? 1546275796 : state;
}

static uint64_t builtin_key(const struct chunk *chunk)
{
    uint64_t tokens = prime_5;
    for (size_t i = 0; i < chunk->count; i++)
        tokens = tuple_add(tokens, chunk->ids[i]);

    uint64_t state = tuple_add(prime_5, hash_of_integer(chunk->previous));
    state = tuple_add(state, tuple_finish(tokens, chunk->count));
    state = tuple_add(state, chunk->none_extra_keys ? hash_of_none : tuple_finish(prime_5, 0));
    return tuple_finish(state, 3);
}

/* A string's hash is SipHash, under a secret that is stretched from the seed. */
static bool builtin_root(struct slice seed, bool python_3_10, uint64_t *root)
{
    uint64_t number;
    if (!slice_to_unsigned(seed, &number) || number > UINT32_MAX)
        return false;

    unsigned char secret[16] = {0};
    uint32_t state = (uint32_t)number;
    for (size_t i = 0; number != 0 && i < sizeof secret; i++) {
        state = state * 214013 + 2531011;
        secret[i] = (unsigned char)(state >> 16);
    }

    size_t size = sizeof *root;
    unsigned block_rounds = python_3_10 ? 2 : 1;
    unsigned final_rounds = python_3_10 ? 4 : 3;
    const OSSL_PARAM settings[] = {
        OSSL_PARAM_size_t(OSSL_MAC_PARAM_SIZE, &size),
        OSSL_PARAM_uint(OSSL_MAC_PARAM_C_ROUNDS, &block_rounds),
        OSSL_PARAM_uint(OSSL_MAC_PARAM_D_ROUNDS, &final_rounds),
        OSSL_PARAM_END,
    };
    if (!EVP_Q_mac(NULL, "SIPHASH", NULL, NULL, settings, secret, sizeof secret,
                   (const unsigned char *)seed.data, seed.length, (unsigned char *)root, size,
                   NULL))
        return false;
    *root = avoid_minus_one(le64toh(*root));
    return true;
}

/* Canonical CBOR. */

enum cbor_major {
    CBOR_UNSIGNED = 0x00,
    CBOR_TEXT = 0x60,
    CBOR_ARRAY = 0x80,
};

static inline void cbor_head(struct buffer *out, enum cbor_major major, uint64_t value)
{
    if (value < 24) {
        buffer_append_byte(out, (char)(major | value));
        return;
    }
    unsigned width = (unsigned)((value > UINT8_MAX) + (value > UINT16_MAX) + (value > UINT32_MAX));
    uint64_t bytes = htobe64(value);
    buffer_append_byte(out, (char)(major | (24 + width)));
    buffer_append(out, (struct slice){(const char *)(&bytes + 1) - (1U << width), 1U << width});
}

static void cbor_chunk(struct buffer *out, const struct chunk *chunk)
{
    cbor_head(out, CBOR_ARRAY, 3);
    cbor_head(out, CBOR_UNSIGNED, chunk->previous);
    cbor_head(out, CBOR_ARRAY, chunk->count);
    for (size_t i = 0; i < chunk->count; i++)
        cbor_head(out, CBOR_UNSIGNED, chunk->ids[i]);
    buffer_append_text(out, chunk->none_extra_keys ? "\xf6" : "\x80");
}

/* Pickle, protocol 5. The opcodes have the names that Python's pickletools gives them. */

#define PROTO_5 "\x80\x05"
#define FRAME "\x95"
#define BININT1 "K"
#define BININT2 "M"
#define BININT "J"
#define LONG1 "\x8a"
#define SHORT_BINUNICODE "\x8c"
#define MARK "("
#define TUPLE "t"
#define TUPLE1 "\x85"
#define TUPLE2 "\x86"
#define TUPLE3 "\x87"
#define EMPTY_TUPLE ")"
#define NONE "N"
#define MEMOIZE "\x94"
#define STOP "."

struct pickle {
    struct buffer *out;
    size_t frame_start; /* Just after the header of the open frame. */
};

static void open_frame(struct pickle *pickle)
{
    buffer_append(pickle->out, SLICE(FRAME "\0\0\0\0\0\0\0\0"));
    pickle->frame_start = pickle->out->length;
}

static void close_frame(struct pickle *pickle)
{
    struct buffer *out = pickle->out;
    uint64_t length = htole64(out->length - pickle->frame_start);
    if (!out->failed)
        memcpy(out->data + pickle->frame_start - sizeof length, &length, sizeof length);
}

static struct pickle pickle_start(struct buffer *out)
{
    struct pickle pickle = {.out = out};
    buffer_append_text(out, PROTO_5);
    open_frame(&pickle);
    return pickle;
}

/* A full frame ends only where an object begins. */
static inline void pickle_begin_object(struct pickle *pickle)
{
    if (pickle->out->length - pickle->frame_start >= 64 * KIB) {
        close_frame(pickle);
        open_frame(pickle);
    }
}

static void pickle_finish(struct pickle *pickle)
{
    buffer_append_text(pickle->out, STOP);
    close_frame(pickle);
}

static inline void pickle_integer(struct pickle *pickle, uint64_t value)
{
    pickle_begin_object(pickle);
    size_t length = value <= UINT8_MAX ? 1 : value <= UINT16_MAX ? 2 : 4;
    if (value <= INT32_MAX) {
        buffer_append_byte(pickle->out, *(length == 1 ? BININT1 : length == 2 ? BININT2 : BININT));
    } else {
        length = (size_t)(64 - __builtin_clzll(value)) / 8 + 1; /* With room for a sign bit. */
        buffer_append_text(pickle->out, LONG1);
        buffer_append_byte(pickle->out, (char)length);
    }
    const uint64_t bytes[2] = {htole64(value)};
    buffer_append(pickle->out, (struct slice){(const char *)bytes, length});
}

static void pickle_chunk(struct buffer *out, const struct chunk *chunk)
{
    static const char *const endings[] = {EMPTY_TUPLE, TUPLE1 MEMOIZE, TUPLE2 MEMOIZE,
                                          TUPLE3 MEMOIZE, TUPLE MEMOIZE};
    struct pickle pickle = pickle_start(out);
    pickle_integer(&pickle, chunk->previous);

    if (chunk->count > 3)
        buffer_append_text(out, MARK);
    for (size_t i = 0; i < chunk->count; i++)
        pickle_integer(&pickle, chunk->ids[i]);
    buffer_append_text(out, endings[MIN(chunk->count, 4)]);

    pickle_begin_object(&pickle);
    buffer_append_text(out, chunk->none_extra_keys ? NONE : EMPTY_TUPLE);
    buffer_append_text(out, TUPLE3 MEMOIZE);
    pickle_finish(&pickle);
}

static void pickle_text(struct buffer *out, struct slice text)
{
    struct pickle pickle = pickle_start(out);
    buffer_append_text(out, SHORT_BINUNICODE);
    buffer_append_byte(out, (char)text.length);
    buffer_append(out, text);
    buffer_append_text(out, MEMOIZE);
    pickle_finish(&pickle);
}

/* Digests of either encoding. */

static bool uses_cbor(enum lmcache_algorithm algorithm)
{
    return algorithm == LMCACHE_SHA256_CBOR || algorithm == LMCACHE_XXHASH_CBOR;
}

/* A key is the first eight bytes of the digest. */
static uint64_t digest(enum lmcache_algorithm algorithm, const struct buffer *encoded)
{
    if (encoded->failed)
        return 0;
    if (algorithm == LMCACHE_XXHASH || algorithm == LMCACHE_XXHASH_CBOR)
        return XXH3_128bits(encoded->data, encoded->length).high64;

    uint64_t words[SHA256_DIGEST_LENGTH / sizeof(uint64_t)] = {0};
    SHA256((const unsigned char *)encoded->data, encoded->length, (unsigned char *)words);
    return be64toh(words[0]);
}

bool lmcache_root(enum lmcache_algorithm algorithm, struct slice seed, bool python_3_10,
                  uint64_t *root)
{
    if (seed.length > UINT8_MAX)
        return false;
    if (algorithm == LMCACHE_BUILTIN)
        return builtin_root(seed, python_3_10, root);

    struct buffer encoded = {0};
    if (uses_cbor(algorithm)) {
        cbor_head(&encoded, CBOR_TEXT, seed.length);
        buffer_append(&encoded, seed);
    } else {
        pickle_text(&encoded, seed);
    }
    *root = digest(algorithm, &encoded);
    buffer_free(&encoded);
    return true;
}

static uint64_t chunk_key(enum lmcache_algorithm algorithm, const struct chunk *chunk,
                          struct buffer *scratch)
{
    if (algorithm == LMCACHE_BUILTIN)
        return builtin_key(chunk);

    buffer_clear(scratch);
    if (uses_cbor(algorithm))
        cbor_chunk(scratch, chunk);
    else
        pickle_chunk(scratch, chunk);
    return digest(algorithm, scratch);
}

void lmcache_extend(const struct lmcache_hash *hash, const struct token_prompt *prompt,
                    size_t first, size_t count, uint64_t previous, uint64_t *keys)
{
    struct buffer scratch = {0};
    struct chunk chunk = {
        .previous = first == 0 ? hash->root : previous,
        .none_extra_keys = hash->none_extra_keys,
    };
    for (size_t i = 0; i < count; i++) {
        size_t offset = (first + i) * hash->chunk_tokens;
        chunk.ids = prompt->ids + offset;
        chunk.count = MIN(hash->chunk_tokens, prompt->count - offset);
        keys[i] = chunk.previous = chunk_key(hash->algorithm, &chunk, &scratch);
    }
    buffer_free(&scratch);
}
