/* The lookup API of LMCache's coordinator, which does its own hashing and lists every holder. */
#pragma once

#include "config/options.h"
#include "fleet/view.h"
#include "key/token_prompt.h"

#define COORDINATOR_LOOKUP_PATH "/directory/lookup"

/* `pool` has the engines of the model that the request names. It may be NULL. */
void coordinator_write_lookup(struct buffer *out, const struct options *options,
                              const struct pool *pool, struct slice model,
                              const struct token_prompt *prompt);

/* Appends a struct exact_match for each engine of each cache server that holds the first chunk. */
bool coordinator_read_lookup(struct slice reply, const struct options *options,
                             const struct fleet_view *view, struct buffer *matches);
