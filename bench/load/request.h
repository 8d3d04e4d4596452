/* A chat request as it goes on the wire, built once and made new for each use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    REQUEST_BODY_BYTES_MIN = 512,
    REQUEST_MESSAGES_MAX = 128
};

struct request_shape {
    size_t body_bytes; /* Met exactly. At least REQUEST_BODY_BYTES_MIN. */
    size_t max_tokens;
    bool stream;
};

struct request {
    char *bytes; /* Head and body. Owned. */
    size_t size;
    size_t message_count;
    size_t text_offsets[REQUEST_MESSAGES_MAX];
};

/* `seed` chooses the text. Exits when out of memory. */
void request_build(struct request *request, const struct request_shape *shape, uint64_t seed);
void request_release(struct request *request);

/* Rewrites the first bytes of every message, so that different serials share no cached prefix. */
void request_stamp(struct request *request, uint64_t serial);
