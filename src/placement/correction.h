/* What engines report corrects what they are taken to hold. Nothing here reads a clock. */
#pragma once

#include "placement/lease.h"

/*
 * Takes in the counts from a reply, while its lease is held. The lease's receipt has the depth at
 * which the prompt was predicted to lie. `cached_tokens` is NULL if the reply does not give them.
 */
void correct_cache_size(const struct lease *lease, uint32_t prompt_tokens,
                        const uint32_t *cached_tokens);

/* Records that any replica sent the target a prompt, for the history and for later corrections. */
struct history_receipt record_prompt(struct history *history, const struct routing_key *key,
                                     struct target *target, struct holder holder,
                                     double tokens_per_byte);
