/* Where an object's members lie, and edits that splice its bytes without copying them. */
#pragma once

#include "base/json.h"

enum {
    OUTLINE_MEMBERS_MAX = 4096,
    SPLICE_PARTS_MAX = 31
};

/* Borrows the text, but not the parser, so it can be kept. Starts as all zeros. */
struct outline {
    struct slice text;  /* All that a splice reproduces; absent if there is no outline. */
    const char *inside; /* Just past the opening brace. */
    struct buffer members;
};

/* `text` holds `object`. False means too many members, or no memory. */
bool outline_read(struct outline *outline, struct slice text, struct json object);
void outline_free(struct outline *outline);

/* The JSON text of that member's value, or absent. */
struct slice outline_get(const struct outline *outline, const char *name);

struct edit {
    const char *name;   /* Needs no escaping. */
    struct slice value; /* JSON text to set; absent to remove the member. */
};

/* Its parts borrow the outline's text. Starts as all zeros. */
struct splice {
    struct buffer parts;
    struct buffer added;
    size_t length;
};

/* Replaces `splice`. With no edits the outline needs only its `text`. False means no memory. */
bool splice_make(struct splice *splice, const struct outline *outline, const struct edit *edits,
                 size_t count);

static inline const struct slice *splice_parts(const struct splice *splice, size_t *count)
{
    *count = splice->parts.length / sizeof(struct slice);
    return (const void *)splice->parts.data;
}

void splice_write(const struct splice *splice, struct buffer *out);
void splice_free(struct splice *splice);

/* Appends an edited copy of a small object. Anything else is taken for an empty one. */
void object_write_edited(struct buffer *out, struct json object, const struct edit *edits,
                         size_t count);
