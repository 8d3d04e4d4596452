/* A chat request as it goes on the wire, built once and made new for each use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

enum {
    REQUEST_BODY_BYTES_MIN = 512,
    REQUEST_MESSAGES_MAX = 128,
    REQUEST_HEAD_BYTES_MAX = 512,
    REQUEST_TURNS = 4, /* Of a chat that grows. */
    REQUEST_PARTS = 3,
};

struct request_shape {
    size_t body_bytes; /* At least REQUEST_BODY_BYTES_MIN. If it grows, the turns' mean. */
    size_t messages;   /* Zero means as many as suit the size. */
    bool grows;
    size_t max_tokens;
    bool stream;
    size_t keys; /* Chats take the keys sk-0, sk-1 and so on at random. At least one. */
};

struct request {
    char head[REQUEST_HEAD_BYTES_MAX];
    char *body; /* Of the last turn. Owned. */
    size_t body_bytes;
    size_t turns;
    size_t key_count;
    size_t key;
    size_t message_count;
    size_t text_offsets[REQUEST_MESSAGES_MAX];
    size_t end_offsets[REQUEST_MESSAGES_MAX];
};

/* `seed` chooses the text. Exits when out of memory. */
void request_build(struct request *request, const struct request_shape *shape, uint64_t seed);
void request_release(struct request *request);

/* Rewrites the first bytes of every message, so that different serials share no cached prefix. */
void request_stamp(struct request *request, uint64_t serial);

/* Points `parts` at what to send for a turn, counted from zero: the chat up to that point. */
void request_compose(struct request *request, size_t turn, struct iovec parts[REQUEST_PARTS]);
