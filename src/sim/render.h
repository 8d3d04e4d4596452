/*
 * vLLM's render routes, from which vllm-project/router gets the token ids that it routes by.
 *
 * It asks every engine about every request, which a replay in compressed time could not carry. So
 * one id stands for 16 tokens. Prompts still share the same part of their ids as of their text.
 */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"

/* Returns 200 with the reply in `out`, or else the status of `problem` with `out` empty. */
int sim_render(struct buffer *out, struct slice body, bool is_chat, struct problem *problem);
