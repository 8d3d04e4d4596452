/* Asking an engine for a prompt's token ids, and reading them. */
#pragma once

#include "api/endpoint.h"
#include "base/json.h"

/* Appends the ids of an array of them, or of the only such array in a batch, as uint32_t. */
bool token_ids_read(struct json array, struct buffer *ids);

/* Appends the body for /tokenize that stands for a request. False means that none does. */
bool tokenize_write_request(const struct endpoint *endpoint, struct slice request,
                            struct buffer *out);

/* Whether an error's body names a member of the request, as vLLM's does for an unknown model. */
bool tokenize_blames_request(struct slice reply);

/* Reads the reply of /tokenize or of a render route. */
bool tokenize_read_reply(struct slice reply, struct buffer *ids);
