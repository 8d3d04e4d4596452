/* Makes a routing key from a prompt's pieces, given in the order that the engine prefills them. */
#pragma once

#include "base/buffer.h"
#include "key/routing_key.h"

enum {
    /* Past this many blocks, about 32 MiB of text, the last takes all the rest. */
    KEY_BLOCKS_MAX = 8192,

    /* What an image, a sound or an upload counts as. */
    KEY_MEDIA_TOKENS = 576,
};

struct key_builder {
    uint64_t seed;
    struct buffer blocks;
    struct key_block open; /* The chain so far. */
    size_t room;           /* Bytes until the open block is full. */
    bool open_is_empty;
    uint32_t opening_count;
};

void key_builder_init(struct key_builder *builder, uint64_t seed);

void key_add_text(struct key_builder *builder, struct slice text);
void key_add_token(struct key_builder *builder, uint64_t token);

/* Something already hashed that fills about `bytes` of the prompt, and matches whole or not. */
void key_add_digest(struct key_builder *builder, uint64_t digest, size_t bytes);
void key_add_media(struct key_builder *builder, uint64_t digest);

/* Ends the open block, so that a prompt which goes on from here matches all that came before. */
void key_end_block(struct key_builder *builder);

/* Call after each user message; the first call counts. */
void key_end_opening(struct key_builder *builder);

/* Hands the blocks to `key`. False means out of memory. */
bool key_builder_finish(struct key_builder *builder, struct routing_key *key);
