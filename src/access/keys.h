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

/* As 64 hexadecimal digits. */
struct key_digest_text {
    char text[2 * sizeof(struct key_digest) + 1];
};
struct key_digest_text key_digest_write(const struct key_digest *digest);
bool key_digest_read(struct slice text, struct key_digest *digest);

/* Whether the text is fit to be a key. */
bool key_check(struct slice key, struct problem *problem);

bool keys_equal(struct slice left, struct slice right);

/* Starts as all zeros. Only read once it is filled. */
struct key_set {
    struct buffer digests;
    bool is_required; /* The set once had a key, so it admits nobody if it is empty now. */
};

bool key_set_add(struct key_set *set, struct slice key, struct problem *problem);

/* One key on each line. Blank lines, and lines that start with #, are passed over. */
bool key_set_add_file(struct key_set *set, const char *path, struct problem *problem);

/*
 * The same, but adds what it can: a bad line is passed over, and a missing file holds no key. False
 * means that the process is short of descriptors or memory, so the file's keys are not known.
 */
bool key_set_salvage_file(struct key_set *set, const char *path);

bool key_sets_equal(const struct key_set *left, const struct key_set *right);
bool key_set_has(const struct key_set *set, struct slice key);
bool key_set_has_digest(const struct key_set *set, const struct key_digest *digest);

static inline size_t key_set_count(const struct key_set *set)
{
    return set->digests.length / sizeof(struct key_digest);
}

void key_set_free(struct key_set *set);

/* The key in `Authorization: Bearer`, or else in Anthropic's `x-api-key`; or absent. */
struct slice key_shown_in(struct slice headers);
