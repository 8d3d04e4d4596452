/*
 * Expands a compressed request body, a little at a time and on any one thread at a time. A body is
 * measured before much memory is spent on it, so one that expands without end costs only time.
 */
#pragma once

#include "base/budget.h"
#include "http/reader.h"

enum coding {
    CODING_NONE,
    CODING_GZIP,
    CODING_DEFLATE,
    CODING_ZSTD,
    CODING_UNKNOWN, /* Another coding, or several on top of each other. */
};

#define CODINGS_ACCEPTED "gzip, deflate, zstd"

/* By Content-Encoding, or by X-Body-Compressed, which SGLang's clients send in its place. */
enum coding coding_of(const struct http_head *head);

enum decompression_status {
    DECOMPRESSION_UNFINISHED,
    DECOMPRESSION_DONE,
    DECOMPRESSION_CORRUPT,
    DECOMPRESSION_TOO_LARGE,   /* For `bytes_max`. */
    DECOMPRESSION_OVER_BUDGET, /* It would not fit even if nothing else were charged. */
    DECOMPRESSION_NO_ROOM,
};

struct decompression;

/* Borrows `body`. NULL means out of memory. */
struct decompression *decompression_create(enum coding coding, struct slice body, size_t bytes_max,
                                           struct budget *budget);
void decompression_destroy(struct decompression *self); /* Accepts NULL. */

/* Reads at most 32 KiB, and produces at most 256 KiB. Call it again while it is unfinished. */
enum decompression_status decompression_advance(struct decompression *self);

/* Once it is done. The budget stays charged with the buffer's capacity, for the caller to return.
 */
struct buffer decompression_take(struct decompression *self);

/* Once it is corrupt: lasting text that says how. */
const char *decompression_fault(const struct decompression *self);
