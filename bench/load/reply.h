/* Follows one reply as its bytes arrive, without keeping it. A bad reply ends the program. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum reply_state {
    REPLY_HEAD,
    REPLY_CHUNK_SIZE,
    REPLY_DATA,
    REPLY_DATA_END,
    REPLY_COMPLETE
};

/* Starts zeroed. */
struct reply {
    enum reply_state state;
    bool chunked;
    bool last_chunk;
    size_t remaining_bytes; /* Of the current chunk, or of a body that has none. */
    size_t events;
    char ending[16]; /* The latest bytes of the body, oldest first. */
};

/* Returns how many bytes it took. Offer the rest again when more have arrived. */
size_t reply_feed(struct reply *reply, const char *data, size_t size);

/* Each checks that a complete reply has the body that was asked for. */
void reply_expect_json(const struct reply *reply);
void reply_expect_stream(const struct reply *reply, size_t tokens);
