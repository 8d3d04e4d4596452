/* What the fuzz targets share. A target states its properties with INVARIANT. */
#pragma once

#include "base/buffer.h"
#include "base/invariant.h"
#include "base/random.h"
#include "config/options.h"

/* Each target defines this, and either libFuzzer or the seeded driver calls it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A copy with no byte to spare, so that AddressSanitizer sees any overrun. The caller frees it. */
char *exact_copy(struct slice bytes);

/* An absent or empty slice lies within anything. */
bool lies_within(struct slice inner, struct slice outer);

bool buffers_equal(const struct buffer *left, const struct buffer *right);

/* A router's settings with a session key and one loopback engine, which is never contacted. */
const struct options *fuzz_options(void);

enum cutting {
    CUT_NOWHERE,
    CUT_FINELY, /* Into single bytes, unless the input is long. */
    CUT_AT_RANDOM,
    CUTTING_COUNT,
};

/* Hands out an input as a socket might. The same input is always cut in the same places. */
struct cutter {
    struct slice rest;
    enum cutting cutting;
    size_t fine_length;
    struct random random;
    char *piece;
};

struct cutter cutter_open(struct slice input, enum cutting cutting);

/* Each piece is an exact copy, at `cutter->piece`, and is freed by the next call. */
bool cutter_next(struct cutter *cutter, struct slice *piece);

/* Needed only by a caller that stops early. */
void cutter_close(struct cutter *cutter);

/* Whether this is JSON by RFC 8259, at most 128 deep. It shares no code with the JSON reader. */
bool is_strict_json(struct slice text);
