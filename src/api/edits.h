/* A list of edits in the making, with room to compose their values. Starts as all zeros. */
#pragma once

#include "api/outline.h"

enum {
    EDIT_LIST_MAX = 16
};

struct edits {
    struct edit items[EDIT_LIST_MAX];
    struct buffer composed[EDIT_LIST_MAX];
    size_t count;
};

/* `value` is JSON text, borrowed until the edits are applied. */
void edits_set(struct edits *edits, const char *name, struct slice value);
void edits_remove(struct edits *edits, const char *name);

/* Returns the buffer in which to write the value. */
struct buffer *edits_compose(struct edits *edits, const char *name);

/* These two free the edits. */
bool edits_splice(struct edits *edits, const struct outline *outline, struct splice *splice);
void edits_write(struct edits *edits, struct slice object, struct buffer *out);

/*
 * For walking JSON texts that are held at the same time, which parsed values cannot be. Each call
 * parses afresh, and returns JSON text or absent.
 */
struct slice text_member(struct slice object, const char *name);

/* Appends a slice for each item. Returns NULL, and a count of zero, for anything but an array. */
const struct slice *text_items(struct slice array, struct buffer *storage, size_t *count);
