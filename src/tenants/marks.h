/*
 * What ties a cache entry or a stored object to its tenant. All of it follows from the tenant's
 * name, so it holds after a restart and in every replica, with nothing remembered.
 */
#pragma once

#include "access/keys.h"

/* Begins every salt that the router makes. A client's salt that begins so is never sent as it is.
 */
#define SALT_PREFIX "kvroute-"

/* Replaces `out`, which `own_salt` may borrow. `name` is empty for a client that is no tenant. */
void salt_make(const char *name, struct slice own_salt, struct buffer *out);

/* An id that the router chooses ends in a tag. The engine knows the object only by that id. */
struct id_tag {
    char text[24];
};

/* False means out of memory. */
bool id_tag_make(const char *name, struct id_tag *tag);

/* The tag in which the id ends, or absent. */
struct slice id_tag_find(struct slice id);

/*
 * An id that an engine chose is sealed instead, which is to say encrypted, since a tag could be
 * taken off again. `secret` may be NULL. Both append to `out`, and opening fails for another name.
 */
bool id_is_sealed(struct slice id);
void id_seal(const char *name, const char *secret, struct slice id, struct buffer *out);
bool id_open(const char *name, const char *secret, struct slice sealed, struct buffer *out);

enum {
    SEALED_ID_BYTES_MAX = 256 /* Before it is sealed. */
};
