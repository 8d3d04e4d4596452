/*
 * Compressed bodies. The input is read as a body in each coding, and is also compressed in each.
 *
 * These must hold. What was compressed comes back whole, unless it is cut short or over the limit.
 * The budget gets back every byte.
 */
#include "support.h"

#include "http/decompression.h"

#include <stdlib.h>
#include <zstd.h>

#define ZLIB_CONST
#include <zlib.h>

static enum decompression_status expand(enum coding coding, struct slice body, size_t bytes_max,
                                        struct buffer *out)
{
    struct budget budget = {.limit = 64 * MIB};
    char *copy = exact_copy(body);
    struct decompression *decompression =
        decompression_create(coding, (struct slice){copy, body.length}, bytes_max, &budget);
    INVARIANT(decompression);

    enum decompression_status status = DECOMPRESSION_UNFINISHED;
    while (status == DECOMPRESSION_UNFINISHED)
        status = decompression_advance(decompression);
    INVARIANT(status != DECOMPRESSION_CORRUPT || decompression_fault(decompression));

    buffer_free(out);
    if (status == DECOMPRESSION_DONE)
        *out = decompression_take(decompression);
    decompression_destroy(decompression);
    INVARIANT(out->length <= bytes_max && budget.used == out->capacity);
    free(copy);
    return status;
}

static struct buffer pack(enum coding coding, struct slice plain)
{
    struct buffer packed = {0};
    INVARIANT(buffer_reserve(&packed, 2 * plain.length + KIB));
    if (coding == CODING_ZSTD) {
        packed.length = ZSTD_compress(packed.data, packed.capacity, plain.data, plain.length, 1);
        return packed;
    }

    z_stream zlib = {
        .next_in = (const Bytef *)plain.data,
        .avail_in = (uInt)plain.length,
        .next_out = (Bytef *)packed.data,
        .avail_out = (uInt)packed.capacity,
    };
    int window_bits = coding == CODING_GZIP ? 10 + 16 : 10;
    INVARIANT(deflateInit2(&zlib, 1, Z_DEFLATED, window_bits, 1, Z_DEFAULT_STRATEGY) == Z_OK);
    INVARIANT(deflate(&zlib, Z_FINISH) == Z_STREAM_END);
    packed.length = zlib.total_out;
    deflateEnd(&zlib);
    return packed;
}

static void check_round_trip(enum coding coding, struct slice plain)
{
    struct buffer packed = pack(coding, plain);
    struct slice body = buffer_slice(&packed);
    struct slice cut = slice_first(body, 1 + hash_bytes(plain, 0) % (body.length - 1));
    struct buffer out = {0};

    INVARIANT(expand(coding, body, plain.length, &out) == DECOMPRESSION_DONE);
    INVARIANT(slice_equal(buffer_slice(&out), plain));
    INVARIANT(expand(coding, body, plain.length - 1, &out) == DECOMPRESSION_TOO_LARGE);
    INVARIANT(expand(coding, cut, plain.length, &out) == DECOMPRESSION_CORRUPT);
    buffer_free(&out);
    buffer_free(&packed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice bytes = {(const char *)data, size};
    if (size == 0)
        return 0;

    struct buffer out = {0};
    for (enum coding coding = CODING_GZIP; coding <= CODING_ZSTD; coding++)
        expand(coding, bytes, 3 * MIB, &out);
    buffer_free(&out);
    check_round_trip(CODING_GZIP + hash_bytes(bytes, 1) % 3, bytes);
    return 0;
}
