#include "support.h"

#include <stdlib.h>

enum {
    FINE_PIECES_MAX = 256,
    RANDOM_PIECE_BYTES_MAX = 96,
};

char *exact_copy(struct slice bytes)
{
    char *copy = malloc(MAX(bytes.length, 1));
    INVARIANT(copy);
    if (bytes.length > 0)
        memcpy(copy, bytes.data, bytes.length);
    return copy;
}

bool lies_within(struct slice inner, struct slice outer)
{
    return inner.length == 0 || (inner.data >= outer.data && slice_end(inner) <= slice_end(outer));
}

bool buffers_equal(const struct buffer *left, const struct buffer *right)
{
    return slice_equal(buffer_slice(left), buffer_slice(right));
}

const struct options *fuzz_options(void)
{
    static const char *const arguments[] = {
        "--worker-urls=http://127.0.0.1:1",
        "--session-key=x-user",
        "--lmcache-hash-seed=123",
    };
    static struct options options;
    static bool ready;

    if (!ready) {
        struct problem problem;
        INVARIANT(options_read_arguments(&options, COUNT_OF(arguments), arguments, &problem));
        INVARIANT(options_complete(&options, &problem));
        ready = true;
    }
    return &options;
}

struct cutter cutter_open(struct slice input, enum cutting cutting)
{
    return (struct cutter){
        .rest = input,
        .cutting = cutting,
        .fine_length = 1 + input.length / FINE_PIECES_MAX,
        .random = {hash_bytes(input, 0)},
    };
}

bool cutter_next(struct cutter *cutter, struct slice *piece)
{
    cutter_close(cutter);
    if (cutter->rest.length == 0)
        return false;

    size_t length = cutter->rest.length;
    if (cutter->cutting == CUT_FINELY)
        length = cutter->fine_length;
    else if (cutter->cutting == CUT_AT_RANDOM)
        length = 1 + random_next(&cutter->random) % RANDOM_PIECE_BYTES_MAX;

    struct slice taken = slice_first(cutter->rest, length);
    cutter->rest = slice_after(cutter->rest, taken.length);
    cutter->piece = exact_copy(taken);
    *piece = (struct slice){cutter->piece, taken.length};
    return true;
}

void cutter_close(struct cutter *cutter)
{
    free(cutter->piece);
    cutter->piece = NULL;
}
