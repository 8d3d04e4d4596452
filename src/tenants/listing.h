/* What one reading of the tenants file says: its tenants, and their keys. */
#pragma once

#include "access/keys.h"
#include "tenants/tenant.h"

enum {
    TENANTS_LISTED_MAX = 20000
};

/* The entry of this name is for the tenants that --tenant-header names and the file does not. */
#define OTHER_TENANTS "*"

/* These end a word in YAML or JSON. Keys and names have none, so a broken file still shows them. */
#define WORD_SEPARATORS " \t\r\n,\"'[]{}"

struct tenant_entry {
    struct tenant_settings *settings;

    /* A spare, so that following the listing cannot fail, until it gets the registry's tenant. */
    struct tenant *tenant;
    bool is_registered;

    bool is_revoked;
    uint32_t line;
    uint32_t next_in_chain;
};

struct tenant_key {
    struct key_digest digest;
    double expires_unix_s; /* INFINITY if it never does. */
    bool is_revoked;
    uint32_t entry;
    uint32_t line;
    uint32_t next_in_chain;
};

/* Starts as all zeros. Only read once it is filled, except while the workers are paused. */
struct tenant_listing {
    bool is_given; /* There is a file, so it admits nobody if it is empty. */
    struct buffer entries;
    struct buffer keys;
    struct tenant_chains *chains;
};

/*
 * file.c. `name` is only for messages. After a failure the listing still has every key that could
 * be read. Call tenant_listing_free whatever the result.
 */
bool tenant_listing_load(struct tenant_listing *listing, const char *path, struct problem *problem);
bool tenant_listing_parse(struct tenant_listing *listing, struct slice bytes, const char *name,
                          struct problem *problem);

void tenant_listing_free(struct tenant_listing *listing);

/* These take `settings` over, and give the key to the latest entry. False means out of memory. */
bool tenant_listing_add(struct tenant_listing *listing, struct slice name,
                        struct tenant_settings *settings, size_t line);
bool tenant_listing_add_key(struct tenant_listing *listing, struct tenant_key key);

/* These take the same time however long the file is, and give NULL for what it lacks. */
struct tenant_entry *tenant_listing_find(const struct tenant_listing *listing, struct slice name);
struct tenant_key *tenant_listing_find_key(const struct tenant_listing *listing,
                                           const struct key_digest *digest);

static inline struct tenant_entry *tenant_listing_entries(const struct tenant_listing *listing,
                                                          size_t *count)
{
    *count = listing->entries.length / sizeof(struct tenant_entry);
    return (void *)listing->entries.data;
}

static inline struct tenant_entry *tenant_listing_owner(const struct tenant_listing *listing,
                                                        const struct tenant_key *key)
{
    return (struct tenant_entry *)(void *)listing->entries.data + key->entry;
}

/*
 * For a file that was refused, of which `partial` is what could be read, and `text` is all but the
 * comments. Revokes the keys and names that the text no longer has, and takes earlier expiries.
 * Returns how many it has revoked.
 */
size_t tenant_listing_revoke(struct tenant_listing *listing, const struct tenant_listing *partial,
                             struct slice text);
