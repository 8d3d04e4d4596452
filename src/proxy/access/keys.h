/* Secret keys, kept and compared as digests so that the time taken says nothing of them. */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"

struct key_digest {
    unsigned char bytes[32];
};

/* False means out of memory. */
bool key_digest_make(struct slice key, struct key_digest *digest);
bool key_digests_equal(const struct key_digest *left, const struct key_digest *right);

/* Starts as all zeros. Only read once it is filled. */
struct key_set {
    struct buffer digests;
};

bool key_set_add(struct key_set *set, struct slice key, struct problem *problem);

/* One key on each line. Blank lines, and lines that start with #, are passed over. */
bool key_set_add_file(struct key_set *set, const char *path, struct problem *problem);

bool key_set_has(const struct key_set *set, struct slice key);

static inline bool key_set_is_empty(const struct key_set *set)
{
    return set->digests.length == 0;
}

void key_set_free(struct key_set *set);

/* The key in `Authorization: Bearer`, or else in Anthropic's `x-api-key`; or absent. */
struct slice key_shown_in(struct slice headers);
