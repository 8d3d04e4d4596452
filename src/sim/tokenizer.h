/*
 * How a simulated engine reads a prompt: it lays it out as text, and every four bytes are a token.
 * This shares nothing with the routing key, so that a fault in the key shows as a miss.
 */
#pragma once

#include "base/json.h"

enum {
    SIM_TOKEN_BYTES = 4
};

/* The same conversation has the same text in each API, so the APIs share a cache, as in vLLM. */
enum sim_api {
    SIM_API_CHAT,
    SIM_API_COMPLETIONS,
    SIM_API_MESSAGES,
    SIM_API_RESPONSES,
    SIM_API_EMBEDDINGS,
};

struct sim_prompt {
    uint32_t tokens;      /* Zero if the request has no prompt. */
    struct buffer hashes; /* A uint64_t for each whole block. */
    struct buffer text;   /* Everything that precedes the first word of output. */
};

/* The name of the request's member that holds the prompt. */
const char *sim_prompt_member(enum sim_api api);

/* False means out of memory. Either way the caller frees the prompt. */
bool sim_tokenize(struct json request, enum sim_api api, uint32_t block_tokens,
                  struct sim_prompt *prompt);

void sim_prompt_free(struct sim_prompt *prompt);
