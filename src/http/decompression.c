#include "http/decompression.h"

#include "http/server.h"
#include "net/stream.h"

#include <stdlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#define ZLIB_CONST
#include <zlib.h>

#define TURN_INPUT_BYTES (32 * KIB)
#define TURN_OUTPUT_BYTES (256 * KIB)

/* A body that grows past this is first expanded only to be measured, and then again to be kept. */
#define UNMEASURED_BYTES_MAX (2 * MIB)

/* What zlib's manual gives for a window and its tables. */
#define ZLIB_STATE_BYTES (40 * KIB)

enum {
    USUAL_RATIO = 4,
    GZIP_WINDOW_BITS = MAX_WBITS + 16,
    ZSTD_WINDOW_BITS_MAX = 23, /* 8 MiB, which RFC 9659 sets for HTTP. */
};

enum pass {
    PASS_KEEPING,
    PASS_MEASURING,
    PASS_FILLING,
};

struct decompression {
    enum coding coding;
    z_stream zlib;
    ZSTD_DCtx *zstd;
    const char *fault;

    struct slice body;
    struct slice unread;
    enum pass pass;
    size_t produced_bytes; /* In this pass. */
    struct buffer output;

    size_t bytes_max;
    struct budget *budget;
    size_t budget_limit; /* A copy, since a reload may change the budget's under a helper thread. */
    size_t charged_bytes;
};

static enum coding coding_named(struct slice name)
{
    if (name.length == 0 || slice_is_caseless(name, "identity"))
        return CODING_NONE;
    if (slice_is_caseless(name, "gzip") || slice_is_caseless(name, "x-gzip"))
        return CODING_GZIP;
    if (slice_is_caseless(name, "deflate"))
        return CODING_DEFLATE;
    return slice_is_caseless(name, "zstd") ? CODING_ZSTD : CODING_UNKNOWN;
}

enum coding coding_of(const struct http_head *head)
{
    if (!http_head_find(head, "content-encoding").data)
        return coding_named(http_head_find(head, "x-body-compressed"));

    enum coding found = CODING_NONE;
    struct http_header header;
    for (struct slice lines = head->headers; http_next_header(&lines, &header);) {
        while (header.value.length > 0 && slice_is_caseless(header.name, "content-encoding")) {
            enum coding coding = coding_named(slice_trim(slice_cut(&header.value, ',')));
            if (coding != CODING_NONE)
                found = found == CODING_NONE ? coding : CODING_UNKNOWN;
        }
    }
    return found;
}

/* HTTP's deflate has zlib's header, but some clients leave that out. */
static int window_bits(enum coding coding, struct slice body)
{
    if (coding == CODING_GZIP)
        return GZIP_WINDOW_BITS;
    const unsigned char *bytes = (const unsigned char *)body.data;
    bool has_header =
        body.length >= 2 && (bytes[0] & 0x0f) == Z_DEFLATED && (bytes[0] << 8 | bytes[1]) % 31 == 0;
    return has_header ? MAX_WBITS : -MAX_WBITS;
}

struct decompression *decompression_create(enum coding coding, struct slice body, size_t bytes_max,
                                           struct budget *budget)
{
    struct decompression *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct decompression){
        .coding = coding,
        .body = body,
        .unread = body,
        .bytes_max = bytes_max,
        .budget = budget,
        .budget_limit = budget->limit,
    };

    if (coding == CODING_ZSTD && (self->zstd = ZSTD_createDCtx())) {
        ZSTD_DCtx_setParameter(self->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS_MAX);
    } else if (coding == CODING_ZSTD ||
               inflateInit2(&self->zlib, window_bits(coding, body)) != Z_OK) {
        free(self);
        return NULL;
    }
    return self;
}

void decompression_destroy(struct decompression *self)
{
    if (!self)
        return;
    if (self->zstd)
        ZSTD_freeDCtx(self->zstd);
    else
        inflateEnd(&self->zlib);
    budget_return(self->budget, self->charged_bytes);
    buffer_free(&self->output);
    free(self);
}

/* Both libraries are called alike: each takes what it can of `in`, and fills what it can of `out`.
 */
struct transfer {
    ZSTD_inBuffer in;
    ZSTD_outBuffer out;
};

/* For these two, done means the end of one frame or member, which another may follow. */
static enum decompression_status run_zstd(struct decompression *self, struct transfer *transfer)
{
    size_t result = ZSTD_decompressStream(self->zstd, &transfer->out, &transfer->in);
    if (!ZSTD_isError(result))
        return result == 0 ? DECOMPRESSION_DONE : DECOMPRESSION_UNFINISHED;

    ZSTD_ErrorCode error = ZSTD_getErrorCode(result);
    self->fault = error == ZSTD_error_frameParameter_windowTooLarge
                      ? "its window is over 8 MiB, which HTTP does not allow"
                      : ZSTD_getErrorName(result);
    return error == ZSTD_error_memory_allocation ? DECOMPRESSION_NO_ROOM : DECOMPRESSION_CORRUPT;
}

static enum decompression_status run_zlib(struct decompression *self, struct transfer *transfer)
{
    z_stream *zlib = &self->zlib;
    zlib->next_in = transfer->in.src;
    zlib->avail_in = (uInt)transfer->in.size;
    zlib->next_out = transfer->out.dst;
    zlib->avail_out = (uInt)transfer->out.size;
    int result = inflate(zlib, Z_NO_FLUSH);
    transfer->in.pos = transfer->in.size - zlib->avail_in;
    transfer->out.pos = transfer->out.size - zlib->avail_out;

    if (result == Z_OK || result == Z_BUF_ERROR)
        return DECOMPRESSION_UNFINISHED;
    if (result == Z_STREAM_END) {
        inflateReset(zlib);
        return DECOMPRESSION_DONE;
    }
    self->fault = zlib->msg ? zlib->msg : zError(result);
    return result == Z_MEM_ERROR ? DECOMPRESSION_NO_ROOM : DECOMPRESSION_CORRUPT;
}

static size_t state_bytes(const struct decompression *self)
{
    return self->zstd ? ZSTD_sizeof_DCtx(self->zstd) : ZLIB_STATE_BYTES;
}

static enum decompression_status judge_size(const struct decompression *self, uint64_t bytes)
{
    if (bytes > self->bytes_max)
        return DECOMPRESSION_TOO_LARGE;
    return bytes + self->body.length + state_bytes(self) >
                   http_body_ceiling(self->budget_limit, bytes)
               ? DECOMPRESSION_OVER_BUDGET
               : DECOMPRESSION_UNFINISHED;
}

/* Makes the charge that of the library's state and an output of this capacity. */
static bool charge(struct decompression *self, size_t capacity)
{
    size_t bytes = state_bytes(self) + capacity;
    if (bytes <= self->charged_bytes)
        budget_return(self->budget, self->charged_bytes - bytes);
    else if (!budget_take_within(self->budget, bytes - self->charged_bytes,
                                 http_body_ceiling(self->budget_limit, capacity)))
        return false;
    self->charged_bytes = bytes;
    return true;
}

static bool resize_output(struct decompression *self, size_t capacity)
{
    return charge(self, capacity) && buffer_resize(&self->output, capacity);
}

/* A body whose buffer cannot double may still fit once its exact size is known. */
static void keep(struct decompression *self, struct slice bytes)
{
    struct buffer *output = &self->output;
    size_t needed = output->length + bytes.length;
    if (self->pass == PASS_KEEPING && needed > output->capacity) {
        size_t guess = MAX(2 * output->capacity, MIN(USUAL_RATIO * self->body.length, MIB));
        if (needed > UNMEASURED_BYTES_MAX ||
            !resize_output(self, MIN(MAX(needed, guess), UNMEASURED_BYTES_MAX))) {
            buffer_free(output);
            self->pass = PASS_MEASURING;
        }
    }
    if (self->pass != PASS_MEASURING)
        buffer_append(output, bytes);
}

static enum decompression_status end_pass(struct decompression *self)
{
    if (self->pass != PASS_MEASURING)
        return DECOMPRESSION_DONE;
    if (!resize_output(self, self->produced_bytes))
        return DECOMPRESSION_NO_ROOM;
    self->pass = PASS_FILLING;
    self->unread = self->body;
    self->produced_bytes = 0;
    return DECOMPRESSION_UNFINISHED;
}

static enum decompression_status expand_piece(struct decompression *self, size_t input_bytes)
{
    char piece[STREAM_SCRATCH_BYTES];
    struct transfer transfer = {{self->unread.data, input_bytes}, {piece, sizeof piece}};
    enum decompression_status status = (self->zstd ? run_zstd : run_zlib)(self, &transfer);
    if (status != DECOMPRESSION_UNFINISHED && status != DECOMPRESSION_DONE)
        return status;

    self->unread = slice_after(self->unread, transfer.in.pos);
    self->produced_bytes += transfer.out.pos;
    enum decompression_status size = judge_size(self, self->produced_bytes);
    if (size != DECOMPRESSION_UNFINISHED)
        return size;
    keep(self, (struct slice){piece, transfer.out.pos});

    if (status == DECOMPRESSION_DONE && self->unread.length == 0)
        return end_pass(self);
    if (status == DECOMPRESSION_DONE && self->coding == CODING_DEFLATE)
        self->fault = "other bytes follow its end";
    else if (transfer.in.pos == 0 && transfer.out.pos == 0)
        self->fault = "it is cut short";
    return self->fault ? DECOMPRESSION_CORRUPT : DECOMPRESSION_UNFINISHED;
}

/* Most zstd frames say how large they are, and those that are too large need not be read. */
static enum decompression_status judge_declared_size(const struct decompression *self)
{
    if (!self->zstd || self->unread.length < self->body.length)
        return DECOMPRESSION_UNFINISHED;
    unsigned long long bytes = ZSTD_getFrameContentSize(self->body.data, self->body.length);
    return bytes >= ZSTD_CONTENTSIZE_ERROR ? DECOMPRESSION_UNFINISHED : judge_size(self, bytes);
}

enum decompression_status decompression_advance(struct decompression *self)
{
    enum decompression_status status = judge_declared_size(self);
    size_t input_bytes = TURN_INPUT_BYTES;
    for (size_t output_bytes = 0;
         output_bytes < TURN_OUTPUT_BYTES && input_bytes > 0 && status == DECOMPRESSION_UNFINISHED;
         output_bytes += STREAM_SCRATCH_BYTES) {
        size_t unread_bytes = self->unread.length;
        status = expand_piece(self, MIN(unread_bytes, input_bytes));
        input_bytes -= unread_bytes - MIN(unread_bytes, self->unread.length);
    }

    bool goes_on = status == DECOMPRESSION_UNFINISHED || status == DECOMPRESSION_DONE;
    return goes_on && !charge(self, self->output.capacity) ? DECOMPRESSION_NO_ROOM : status;
}

struct buffer decompression_take(struct decompression *self)
{
    struct buffer output = self->output;
    self->output = (struct buffer){0};
    self->charged_bytes -= output.capacity;
    return output;
}

const char *decompression_fault(const struct decompression *self)
{
    return self->fault;
}
