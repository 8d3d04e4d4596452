/* The routes that tell of a prompt's tokens and compute nothing. */
#pragma once

#include "sim/tokenizer.h"

/* Returns 200 with the reply in `out`, or else the status of `problem` with `out` empty. */
typedef int sim_inspector(struct buffer *out, struct slice body, enum sim_api api,
                          struct problem *problem);

/*
 * vLLM's render routes, from which vllm-project/router gets the token ids that it routes by.
 *
 * It asks every engine about every request, which a replay in compressed time could not carry. So
 * one id stands for 16 tokens. Prompts still share the same part of their ids as of their text.
 */
sim_inspector sim_render;

/* Anthropic's count of the tokens in a prompt. */
sim_inspector sim_count_tokens;

/* vLLM's /tokenize, for a `prompt`. Only the number of its ids means anything. */
sim_inspector sim_list_tokens;
