#include "tenants/registry.h"

#include "base/clock.h"
#include "base/random.h"

#include <stdlib.h>

enum {
    EVICTION_LOOKS_MAX = 16
};

struct tenants *tenants_create(void)
{
    struct tenants *tenants = calloc(1, sizeof *tenants);
    if (!tenants || !(tenants->defaults = tenant_settings_create())) {
        free(tenants);
        return NULL;
    }
    tenants->seed = random_seed();
    pthread_mutex_init(&tenants->lock, NULL);
    changes_init(&tenants->changes);
    list_init(&tenants->listed);
    list_init(&tenants->unlisted);
    return tenants;
}

void tenants_destroy(struct tenants *tenants)
{
    if (!tenants)
        return;
    tenant_listing_free(&tenants->listing);
    LIST_EACH (link, &tenants->listed)
        tenant_destroy(CONTAINER_OF(link, struct tenant, link));
    LIST_EACH (link, &tenants->unlisted)
        tenant_destroy(CONTAINER_OF(link, struct tenant, link));
    tenant_settings_release(tenants->defaults);
    free(tenants);
}

/* The pointer to the tenant of that name, or else the NULL that ends its chain. */
static struct tenant **find_place(struct tenants *tenants, struct slice name)
{
    struct tenant **place = &tenants->chains[hash_bytes(name, tenants->seed) % TENANT_CHAIN_COUNT];
    while (*place && !slice_is(name, (*place)->name))
        place = &(*place)->next_in_chain;
    return place;
}

static void unlink_tenant(struct tenants *tenants, struct tenant *tenant)
{
    tenants->unlisted_count -= !list_is_empty(&tenant->link) && !tenant->is_listed;
    list_remove(&tenant->link);
}

static void move_to_end(struct tenants *tenants, struct tenant *tenant, bool is_listed)
{
    unlink_tenant(tenants, tenant);
    list_append(is_listed ? &tenants->listed : &tenants->unlisted, &tenant->link);
    tenant->is_listed = is_listed;
    tenants->unlisted_count += !is_listed;
}

/* Only a lookup under the lock can give an unlisted tenant its first reference. */
static void forget_idle(struct tenants *tenants)
{
    for (int in_use = 0;
         tenants->unlisted_count > TENANTS_UNLISTED_MAX && in_use < EVICTION_LOOKS_MAX;) {
        struct tenant *oldest = CONTAINER_OF(tenants->unlisted.next, struct tenant, link);
        if (oldest->references > 0) {
            move_to_end(tenants, oldest, false);
            in_use++;
            continue;
        }
        *find_place(tenants, slice_of(oldest->name)) = oldest->next_in_chain;
        unlink_tenant(tenants, oldest);
        tenant_destroy(oldest);
    }
}

static void register_entry(struct tenants *tenants, struct tenant_entry *entry)
{
    if (!entry->is_registered) {
        struct tenant **place = find_place(tenants, slice_of(entry->tenant->name));
        if (*place)
            tenant_destroy(entry->tenant);
        else
            *place = entry->tenant;
        entry->tenant = tenant_retain(*place);
        entry->is_registered = true;
    }
    tenant_adopt_settings(entry->tenant, entry->settings);
    move_to_end(tenants, entry->tenant, true);
}

void tenants_exchange(struct tenants *tenants, struct tenant_listing *other, bool has_header)
{
    pthread_mutex_lock(&tenants->lock);
    SWAP(tenants->listing, *other);
    LIST_EACH (link, &tenants->listed)
        move_to_end(tenants, CONTAINER_OF(link, struct tenant, link), false);

    size_t count;
    struct tenant_entry *entries = tenant_listing_entries(&tenants->listing, &count);
    struct tenant_entry *others = tenant_listing_find(&tenants->listing, SLICE(OTHER_TENANTS));
    for (size_t i = 0; i < count; i++) {
        if (&entries[i] != others)
            register_entry(tenants, &entries[i]);
    }

    struct tenant_settings *unlisted = tenants->listing.is_given ? NULL : tenants->defaults;
    tenants->for_others = !has_header ? NULL : others ? others->settings : unlisted;
    LIST_EACH (link, &tenants->unlisted) {
        if (tenants->for_others)
            tenant_adopt_settings(CONTAINER_OF(link, struct tenant, link), tenants->for_others);
    }
    forget_idle(tenants);
    pthread_mutex_unlock(&tenants->lock);
}

static struct tenant *find_unlisted(struct tenants *tenants, struct slice name)
{
    pthread_mutex_lock(&tenants->lock);
    struct tenant **place = find_place(tenants, name);
    if (!*place)
        *place = tenant_create(name, tenants->for_others);
    struct tenant *tenant = tenant_retain(*place);
    if (tenant)
        move_to_end(tenants, tenant, false);
    forget_idle(tenants);
    pthread_mutex_unlock(&tenants->lock);
    return tenant;
}

struct tenant *tenants_find(struct tenants *tenants, struct slice name)
{
    const struct tenant_entry *entry = tenant_listing_find(&tenants->listing, name);
    if (entry)
        return entry->is_registered && !entry->is_revoked ? tenant_retain(entry->tenant) : NULL;

    const struct tenant_entry *others =
        tenant_listing_find(&tenants->listing, SLICE(OTHER_TENANTS));
    bool is_taken = tenants->for_others && !(others && others->is_revoked) && slice_is_word(name) &&
                    name.length <= TENANT_NAME_BYTES_MAX;
    return is_taken ? find_unlisted(tenants, name) : NULL;
}

struct tenant *tenants_find_by_key(struct tenants *tenants, struct slice key, bool *has_expired)
{
    struct key_digest digest;
    bool may_be_listed =
        key.length > 0 && tenants->listing.keys.length > 0 && key_digest_make(key, &digest);
    const struct tenant_key *found =
        may_be_listed ? tenant_listing_find_key(&tenants->listing, &digest) : NULL;
    *has_expired = found && !found->is_revoked && clock_unix_s() >= found->expires_unix_s;
    if (!found || found->is_revoked || *has_expired)
        return NULL;
    return tenant_retain(tenant_listing_owner(&tenants->listing, found)->tenant);
}

static void add_to_list(struct buffer *items, struct tenant *tenant)
{
    buffer_append(items, (struct slice){(const char *)&tenant, sizeof(struct tenant *)});
    if (!items->failed)
        tenant_retain(tenant);
}

static struct tenant_list finish_list(struct buffer items)
{
    return (struct tenant_list){(void *)items.data, items.length / sizeof(struct tenant *),
                                items.failed};
}

struct tenant_list tenants_list(struct tenants *tenants)
{
    struct buffer items = {0};
    pthread_mutex_lock(&tenants->lock);
    LIST_EACH (link, &tenants->listed)
        add_to_list(&items, CONTAINER_OF(link, struct tenant, link));
    LIST_EACH (link, &tenants->unlisted)
        add_to_list(&items, CONTAINER_OF(link, struct tenant, link));
    pthread_mutex_unlock(&tenants->lock);
    return finish_list(items);
}

struct tenant_list tenant_list_of(struct tenant *tenant)
{
    struct buffer items = {0};
    if (tenant)
        add_to_list(&items, tenant);
    return finish_list(items);
}

void tenant_list_free(struct tenant_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        tenant_release(list->items[i]);
    free((void *)list->items);
    *list = (struct tenant_list){0};
}
