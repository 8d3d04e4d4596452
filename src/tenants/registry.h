/* Every tenant that the process knows, by name and by key. Any thread may look one up. */
#pragma once

#include "tenants/changes.h"
#include "tenants/listing.h"

enum {
    /* Beyond this many tenants that the file does not list, the longest idle are forgotten. */
    TENANTS_UNLISTED_MAX = 10000,
    TENANT_CHAIN_COUNT = 1 << 15,
};

struct tenants {
    /* A reload changes these while the workers are paused. */
    struct tenant_listing listing;
    struct tenant_settings *for_others; /* NULL unless names outside the listing are taken. */

    struct tenant_settings *defaults;
    uint64_t seed;
    struct changes changes;

    pthread_mutex_t lock;
    struct list listed;
    struct list unlisted; /* With the longest unused first. */
    size_t unlisted_count;
    struct tenant *chains[TENANT_CHAIN_COUNT];
};

/* NULL means out of memory. */
struct tenants *tenants_create(void);
void tenants_destroy(struct tenants *tenants); /* Accepts NULL. */

/*
 * Exchanges the listing with `other`, so a second call undoes the first. With `has_header`, a name
 * need not be listed if there is no file, or if the file has an entry for other tenants.
 */
void tenants_exchange(struct tenants *tenants, struct tenant_listing *other, bool has_header);

/* Whether requests may be tenants'. */
static inline bool tenants_are_on(const struct tenants *tenants)
{
    return tenants->listing.is_given || tenants->for_others;
}

/* These two return a reference for the caller to release, or NULL. */
struct tenant *tenants_find(struct tenants *tenants, struct slice name);
struct tenant *tenants_find_by_key(struct tenants *tenants, struct slice key, bool *has_expired);

/* Holds a reference to each. */
struct tenant_list {
    struct tenant **items;
    size_t count;
    bool has_failed; /* For want of memory. */
};

/* All of them, or just the one, which may be NULL. */
struct tenant_list tenants_list(struct tenants *tenants);
struct tenant_list tenant_list_of(struct tenant *tenant);
void tenant_list_free(struct tenant_list *list);
