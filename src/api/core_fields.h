/*
 * Checks the members that vLLM's front end passes to its engine core. Private to this folder.
 *
 * They travel in MessagePack, which has no form for a lone surrogate or for an integer of more than
 * 64 bits. vLLM finds that out after it has given the request a place in its queue, and never frees
 * the place. A client that repeated such a request would leave every engine answering 503.
 */
#pragma once

#include "api/fields.h"

/* False means that the request must be refused, and that `problem` is set. */
bool core_fields_check(struct json root, const struct fields *fields, bool may_have_media,
                       struct problem *problem);
