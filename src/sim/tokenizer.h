/*
 * How a simulated engine reads a prompt: it lays it out as text, and every four bytes are a token.
 * This shares nothing with the routing key, so that a fault in the key shows as a miss.
 */
#pragma once

#include "base/json.h"

enum {
    SIM_TOKEN_BYTES = 4
};

struct sim_prompt {
    uint32_t tokens;      /* Zero if the request has no prompt. */
    struct buffer hashes; /* A uint64_t for each whole block. The caller frees it. */
};

/* Reads `messages` if `is_chat`, and else `prompt`. False means out of memory. */
bool sim_tokenize(struct json request, bool is_chat, uint32_t block_tokens,
                  struct sim_prompt *prompt);
