/* Hashes JSON values by their structure, so that white space never matters. */
#pragma once

#include "base/json.h"

/*
 * The order of members is ignored, except within a tool's schema or input, which templates write
 * out as it was sent. Adds to `bytes` about how much of a prompt the value would fill.
 */
uint64_t digest_value(struct json value, uint64_t seed, size_t *bytes);

/* The same for an object's members, less the `count` that are named. Zero if none is left. */
uint64_t digest_members_except(struct json object, const struct slice *names, size_t count,
                               uint64_t seed, size_t *bytes);

/* Whether a value is absent, null, or an empty string, array or object. */
bool is_blank(struct json value);
