#include "key/ring_hash.h"

#include <endian.h>
#include <openssl/evp.h>

uint64_t ring_hash_md5(struct slice text)
{
    uint64_t digest[2] = {0};
    EVP_Q_digest(NULL, "MD5", "-fips", text.data, text.length, (unsigned char *)digest, NULL);
    return be64toh(digest[0]);
}

static uint64_t murmur(const void *data, size_t length)
{
    const uint64_t multiplier = 0xc6a4a7935bd1e995U;
    const char *bytes = data;
    uint64_t hash = 4193360111U ^ (length * multiplier);

    uint64_t word;
    for (; length >= sizeof word; bytes += sizeof word, length -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        word = le64toh(word) * multiplier;
        hash = (hash ^ (word ^ word >> 47) * multiplier) * multiplier;
    }
    if (length > 0) {
        word = 0;
        memcpy(&word, bytes, length);
        hash = (hash ^ le64toh(word)) * multiplier;
    }

    hash = (hash ^ hash >> 47) * multiplier;
    return hash ^ hash >> 47;
}

enum {
    FURC_BITS = 23,
    FURC_ROUNDS = 32,
    FURC_LIMIT = (1 << FURC_BITS) - 1
};

/* An endless string of bits, in which each word is the hash of the one before. */
struct bit_source {
    uint64_t words[(FURC_ROUNDS * FURC_BITS + 1) * FURC_BITS / 64 + 1];
    size_t count;
};

static uint32_t bit_at(struct bit_source *source, size_t position)
{
    for (; source->count <= position / 64; source->count++) {
        uint64_t previous = htole64(source->words[source->count - 1]);
        source->words[source->count] = murmur(&previous, sizeof previous);
    }
    return source->words[position / 64] >> position % 64 & 1;
}

static uint32_t furc(struct slice text)
{
    struct bit_source source;
    source.words[0] = murmur(text.data, text.length);
    source.count = 1;

    size_t depth = FURC_BITS;
    size_t position = FURC_BITS;
    for (int round = 0; round < FURC_ROUNDS; round++) {
        while (!bit_at(&source, position)) {
            if (depth == 0)
                return 0;
            position = --depth;
        }

        uint32_t number = 1;
        position += FURC_BITS;
        for (size_t i = 1; i < depth; i++, position += FURC_BITS)
            number = 2 * number + bit_at(&source, position);
        if (number < FURC_LIMIT)
            return number;
    }
    return 0;
}

uint64_t ring_hash_furc(struct slice text)
{
    uint32_t number = htole32(furc(text));
    return murmur(&number, sizeof number);
}
