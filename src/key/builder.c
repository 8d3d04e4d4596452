#include "key/builder.h"

#include "base/hash.h"

enum {
    OPENING_BLOCK_BYTES = 128,
    BLOCK_BYTES_MIN = 256,
    BLOCK_BYTES_MAX = 4096,
    TOKEN_BYTES = 4,
    FIRST_BLOCKS = 60,
    FIXED_TOKENS_MAX = 1 << 30,
};

/*
 * Blocks grow with depth, to an eighth of what precedes them. A long prompt then costs few index
 * entries, and a match that ends inside a block is still understated by only a small share.
 * The first blocks are shorter still, because production-stack's prefixaware policy keeps prompts
 * together that share only 128 characters.
 */
static void open_block(struct key_builder *builder)
{
    size_t position = builder->open.text_bytes + (size_t)builder->open.fixed_tokens * TOKEN_BYTES;
    size_t least = position < BLOCK_BYTES_MIN ? OPENING_BLOCK_BYTES : BLOCK_BYTES_MIN;
    builder->room = MIN(MAX(position / 8 & ~(size_t)63, least), BLOCK_BYTES_MAX);
    builder->open_is_empty = true;
}

static uint32_t block_count(const struct key_builder *builder)
{
    return (uint32_t)(builder->blocks.length / sizeof(struct key_block));
}

void key_builder_init(struct key_builder *builder, uint64_t seed)
{
    *builder = (struct key_builder){.seed = seed, .open.hash = seed};
    buffer_reserve(&builder->blocks, FIRST_BLOCKS * sizeof(struct key_block));
    open_block(builder);
}

void key_end_block(struct key_builder *builder)
{
    if (builder->open_is_empty)
        return;
    if (block_count(builder) == KEY_BLOCKS_MAX - 1) {
        builder->room = SIZE_MAX;
        return;
    }
    BUFFER_PUSH(&builder->blocks, builder->open);
    open_block(builder);
}

static void extend(struct key_builder *builder, uint64_t value, size_t bytes, uint32_t tokens)
{
    struct key_block *open = &builder->open;
    open->hash = hash_chain(open->hash, value);
    open->text_bytes = (uint32_t)MIN(open->text_bytes + bytes, INT32_MAX);
    open->fixed_tokens = MIN(open->fixed_tokens + tokens, FIXED_TOKENS_MAX);

    builder->open_is_empty = false;
    builder->room -= MIN(builder->room, bytes + (size_t)tokens * TOKEN_BYTES);
    if (builder->room == 0)
        key_end_block(builder);
}

void key_add_text(struct key_builder *builder, struct slice text)
{
    while (text.length > 0) {
        struct slice piece = slice_first(text, builder->room);
        text = slice_after(text, piece.length);
        extend(builder, hash_bytes(piece, builder->seed), piece.length, 0);
    }
}

void key_add_token(struct key_builder *builder, uint64_t token)
{
    extend(builder, token, 0, 1);
}

void key_add_digest(struct key_builder *builder, uint64_t digest, size_t bytes)
{
    extend(builder, digest, bytes, 0);
}

void key_add_media(struct key_builder *builder, uint64_t digest)
{
    key_end_block(builder);
    extend(builder, digest, 0, KEY_MEDIA_TOKENS);
    key_end_block(builder);
}

void key_end_opening(struct key_builder *builder)
{
    key_end_block(builder);
    if (builder->opening_count == 0)
        builder->opening_count = block_count(builder);
}

bool key_builder_finish(struct key_builder *builder, struct routing_key *key)
{
    if (!builder->open_is_empty)
        BUFFER_PUSH(&builder->blocks, builder->open);
    if (builder->blocks.failed) {
        buffer_free(&builder->blocks);
        return false;
    }

    key->blocks = (struct key_block *)(void *)builder->blocks.data;
    key->count = block_count(builder);
    key->opening_count = builder->opening_count ? builder->opening_count : key->count;
    return true;
}
