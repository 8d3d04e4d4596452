#include "tenants/listing.h"

#include "base/hash.h"

#include <stdlib.h>

enum {
    CHAIN_COUNT = 1 << 16
};

/* Each link is a position plus one, and zero ends a chain. */
struct tenant_chains {
    uint32_t names[CHAIN_COUNT];
    uint32_t keys[CHAIN_COUNT];
};

static uint32_t *name_chain(const struct tenant_listing *listing, struct slice name)
{
    return &listing->chains->names[hash_bytes(name, 0) % CHAIN_COUNT];
}

static uint32_t *key_chain(const struct tenant_listing *listing, const struct key_digest *digest)
{
    return &listing->chains->keys[digest->bytes[0] << 8 | digest->bytes[1]];
}

static struct tenant_key *keys_of(const struct tenant_listing *listing, size_t *count)
{
    *count = listing->keys.length / sizeof(struct tenant_key);
    return (void *)listing->keys.data;
}

bool tenant_listing_add(struct tenant_listing *listing, struct slice name,
                        struct tenant_settings *settings, size_t line)
{
    if (!listing->chains)
        listing->chains = calloc(1, sizeof *listing->chains);
    struct tenant_entry entry = {settings, tenant_create(name, settings), .line = (uint32_t)line};
    if (!listing->chains || !entry.tenant || !buffer_reserve(&listing->entries, sizeof entry)) {
        tenant_destroy(entry.tenant);
        tenant_settings_release(settings);
        return false;
    }

    uint32_t *chain = name_chain(listing, name);
    entry.next_in_chain = *chain;
    BUFFER_PUSH(&listing->entries, entry);
    *chain = (uint32_t)(listing->entries.length / sizeof entry);
    return true;
}

bool tenant_listing_add_key(struct tenant_listing *listing, struct tenant_key key)
{
    uint32_t *chain = key_chain(listing, &key.digest);
    key.entry = (uint32_t)(listing->entries.length / sizeof(struct tenant_entry) - 1);
    key.next_in_chain = *chain;
    BUFFER_PUSH(&listing->keys, key);
    if (!listing->keys.failed)
        *chain = (uint32_t)(listing->keys.length / sizeof key);
    return !listing->keys.failed;
}

struct tenant_entry *tenant_listing_find(const struct tenant_listing *listing, struct slice name)
{
    size_t count;
    struct tenant_entry *entries = tenant_listing_entries(listing, &count);
    uint32_t link = count > 0 ? *name_chain(listing, name) : 0;
    while (link > 0 && !slice_is(name, entries[link - 1].tenant->name))
        link = entries[link - 1].next_in_chain;
    return link > 0 ? &entries[link - 1] : NULL;
}

struct tenant_key *tenant_listing_find_key(const struct tenant_listing *listing,
                                           const struct key_digest *digest)
{
    size_t count;
    struct tenant_key *keys = keys_of(listing, &count);
    uint32_t link = count > 0 ? *key_chain(listing, digest) : 0;
    while (link > 0 && !key_digests_equal(digest, &keys[link - 1].digest))
        link = keys[link - 1].next_in_chain;
    return link > 0 ? &keys[link - 1] : NULL;
}

void tenant_listing_free(struct tenant_listing *listing)
{
    size_t count;
    struct tenant_entry *entries = tenant_listing_entries(listing, &count);
    for (size_t i = 0; i < count; i++) {
        tenant_settings_release(entries[i].settings);
        if (entries[i].is_registered)
            tenant_release(entries[i].tenant);
        else
            tenant_destroy(entries[i].tenant);
    }
    buffer_free(&listing->entries);
    buffer_free(&listing->keys);
    free(listing->chains);
    *listing = (struct tenant_listing){0};
}

static struct slice cut_word(struct slice *rest)
{
    size_t length = 0;
    while (length < rest->length && !strchr(WORD_SEPARATORS, rest->data[length]))
        length++;
    struct slice word = slice_first(*rest, length);
    *rest = slice_after(*rest, MIN(length + 1, rest->length));
    return word;
}

static void spare_key(struct tenant_listing *listing, const struct key_digest *digest)
{
    struct tenant_key *key = tenant_listing_find_key(listing, digest);
    if (key)
        key->is_revoked = false;
}

/* A word may be a name, a key or a key's digest. */
static void spare_word(struct tenant_listing *listing, struct slice word)
{
    struct tenant_entry *entry = tenant_listing_find(listing, word);
    if (entry)
        entry->is_revoked = false;

    struct key_digest digest;
    if (key_digest_make(word, &digest))
        spare_key(listing, &digest);
    if (key_digest_read(word, &digest))
        spare_key(listing, &digest);
}

size_t tenant_listing_revoke(struct tenant_listing *listing, const struct tenant_listing *partial,
                             struct slice text)
{
    size_t entry_count;
    size_t key_count;
    struct tenant_entry *entries = tenant_listing_entries(listing, &entry_count);
    struct tenant_key *keys = keys_of(listing, &key_count);
    for (size_t i = 0; i < entry_count; i++)
        entries[i].is_revoked = true;
    for (size_t i = 0; i < key_count; i++)
        keys[i].is_revoked = true;

    while (text.length > 0) {
        struct slice word = cut_word(&text);
        if (word.length > 0)
            spare_word(listing, word);
    }

    size_t revoked = 0;
    for (size_t i = 0; i < key_count; i++) {
        const struct tenant_key *fresh = tenant_listing_find_key(partial, &keys[i].digest);
        if (fresh) {
            keys[i].expires_unix_s = MIN(keys[i].expires_unix_s, fresh->expires_unix_s);
            keys[i].is_revoked = strcmp(entries[keys[i].entry].tenant->name,
                                        tenant_listing_owner(partial, fresh)->tenant->name) != 0;
        }
        revoked += keys[i].is_revoked;
    }
    for (size_t i = 0; i < entry_count; i++)
        revoked += entries[i].is_revoked;
    return revoked;
}
