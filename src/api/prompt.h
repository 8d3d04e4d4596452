/* Finds the prompt in a JSON request. Private to this folder. */
#pragma once

#include "api/fields.h"
#include "key/builder.h"

/* Adds those of `fields` that `wanted` has a bit for. Returns whether any of them was set. */
bool prompt_add_fields(struct key_builder *builder, const struct fields *fields, uint64_t wanted);
