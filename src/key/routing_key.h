/*
 * What a request's prompt means, as a chain of hashed blocks: two prompts share their first n
 * blocks exactly when block n has the same hash in both.
 */
#pragma once

#include "base/buffer.h"
#include "base/hash.h"

enum {
    /* Replicas compare this. Raise it whenever a request's blocks come to hash differently. */
    KEY_SCHEME_VERSION = 2,

    /* The seed under the hash policies, which promise the same engine in every process. */
    KEY_SEED_FIXED = 1,
};

/* Sizes are totals from the start of the prompt. */
struct key_block {
    uint64_t hash;
    uint32_t text_bytes;
    uint32_t fixed_tokens; /* Token ids and media, which need no estimate. */
};

/* Policies differ on what a session is, so each source is kept apart. */
struct session {
    bool has_named; /* By --session-key. */
    uint64_t named_point;
    struct buffer named_text; /* Its start, if wanted for the log. */
    struct buffer hash_key;   /* vllm-project/router's key string; empty if there is no id. */
    uint64_t id_hash;         /* Of the id in that key, whatever its source; or zero. */
    uint64_t chat;            /* A hash of a chat's session_params.session_id, or zero. */

    /* Only under --enable-program-scheduling. */
    uint64_t hinted_id; /* A hash, or zero. */
    bool is_last_turn;
};

static inline uint64_t session_id_hash(struct slice id)
{
    return hash_bytes(id, KEY_SEED_FIXED) | 1;
}

/* All zeros is the key of an empty prompt. */
struct routing_key {
    struct key_block *blocks;
    uint32_t count;

    /* Blocks up to the end of the first user message: all of them, if there is none. */
    uint32_t opening_count;

    uint64_t salt;  /* Of cache_salt, and every other setting that separates caches. */
    uint64_t scope; /* Of the salt and the model. Blocks match only within a scope. */

    bool skips_cache; /* The engine will store this prompt, but reuse nothing for it. */

    uint64_t rendering; /* Of the settings that change how the prompt becomes tokens. */
    struct session session;

    /* Lower is more urgent, unless the value is still as the client wrote it for its engine. */
    int64_t priority;
    bool priority_is_in_engine_order;
};

/* Set apart from the blocks, because the model is settled after the body has been read. */
void routing_key_set_model(struct routing_key *key, struct slice model);

/* Estimated tokens in the first `count` blocks. */
static inline uint32_t routing_key_tokens(const struct routing_key *key, uint32_t count,
                                          double tokens_per_byte)
{
    if (count == 0)
        return 0;
    const struct key_block *last = &key->blocks[count - 1];
    return last->fixed_tokens + (uint32_t)(last->text_bytes * tokens_per_byte + 0.5);
}

void routing_key_free(struct routing_key *key);
