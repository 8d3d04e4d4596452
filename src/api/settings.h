/* What a request's members other than its prompt mean to the cache. Private to this folder. */
#pragma once

#include "api/endpoint.h"
#include "api/fields.h"
#include "key/routing_key.h"

/* A hash of the settings that two requests must share to share any cached token, or zero. */
uint64_t settings_scope(const struct fields *fields, struct slice salt, uint64_t seed);

/*
 * A prompt that loses its start to a limit shares its cache only with an equal prompt. For such a
 * prompt, whose last block is `whole`, this returns a hash to add to the scope. Otherwise it is
 * zero.
 */
uint64_t settings_truncation(const struct fields *fields, const struct endpoint *endpoint,
                             const struct key_block *whole);

/* Whether the cache depends on more than the model, the salt and the token ids of this body. */
bool settings_go_beyond_tokens(const struct fields *fields);

/* A hash of the settings for processing media, or zero. */
uint64_t settings_media(const struct fields *fields, uint64_t seed);

/* A hash of what else two requests with the same key must share to have the same tokens. */
uint64_t settings_rendering(const struct fields *fields, const struct endpoint *endpoint,
                            uint64_t seed);

/* Whether the engine will compute the whole prompt, whatever it has cached. */
bool settings_skip_cache(const struct fields *fields, const struct endpoint *endpoint);
