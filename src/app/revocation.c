#include "app/revocation.h"

#include "base/log.h"
#include "config/document.h"
#include "config/key_options.h"

#include <unistd.h>

/* A mistyped path must not lock out the clients whose keys are still in the old file. */
static void take_key_options(struct options *live, int argument_count, const char *const *arguments)
{
    struct options fresh = {0};
    bool is_known[OPTION_COUNT] = {0};
    key_options_read(&fresh, argument_count, arguments, is_known);
    if (fresh.client_keys_path && access(fresh.client_keys_path, R_OK) != 0)
        is_known[OPTION_client_keys_path] = false;
    key_options_exchange(live, &fresh, is_known);
    key_options_drop_erased(live, is_known);
    options_free(&fresh);
}

/* A sound tenants file is taken whole. Of a broken or missing one, only what it takes away is. */
static void follow_tenants_file(const struct running *running, const struct options *live,
                                struct slice bytes, struct slice stripped)
{
    struct router *router = running->router;
    struct tenant_listing fresh = {0};
    struct problem unused;
    bool is_sound = tenant_listing_parse(&fresh, bytes, live->tenants_path, &unused);

    size_t revoked = 0;
    pthread_rwlock_wrlock(&router->settings_lock);
    workers_pause(running->workers, running->worker_count, running->barrier);
    if (is_sound)
        tenants_exchange(router->tenants, &fresh, live->tenant_header);
    else
        revoked = tenant_listing_revoke(&router->tenants->listing, &fresh, stripped);
    workers_resume(running->barrier);
    pthread_rwlock_unlock(&router->settings_lock);

    if (revoked > 0)
        log_warning("the keys follow the files even if a reload is refused; tenants and their keys "
                    "now revoked: %zu",
                    revoked);
    tenant_listing_free(&fresh);
}

static bool revoke_tenants(const struct running *running, const struct options *live)
{
    struct buffer bytes = {0};
    struct buffer stripped = {0};
    struct problem unused;
    bool is_conclusive =
        document_read_file(live->tenants_path, &bytes, &unused) || !document_was_starved(&bytes);
    document_strip(buffer_slice(&bytes), &stripped);
    is_conclusive &= !stripped.failed;
    if (is_conclusive)
        follow_tenants_file(running, live, buffer_slice(&bytes), buffer_slice(&stripped));
    buffer_free(&bytes);
    buffer_free(&stripped);
    return is_conclusive;
}

bool revocation_apply(const struct running *running, struct options *live, int argument_count,
                      const char *const *arguments)
{
    struct router *router = running->router;
    struct key_set clients = {.is_required = router->client_keys.is_required};
    struct key_set admins = {.is_required = router->guard.key.is_required};

    /* No other thread reads these options, so they can change while the workers run. */
    take_key_options(live, argument_count, arguments);

    struct problem unused;
    for (size_t i = 0; i < live->client_keys.count; i++)
        key_set_add(&clients, slice_of(live->client_keys.items[i]), &unused);
    if (live->admin_key)
        key_set_add(&admins, slice_of(live->admin_key), &unused);

    /* A flood of connections, which leaves no descriptor for the file, must revoke no key. */
    bool is_conclusive =
        !live->client_keys_path || key_set_salvage_file(&clients, live->client_keys_path);
    bool changes_clients = is_conclusive && !key_sets_equal(&clients, &router->client_keys);

    if (changes_clients || !key_sets_equal(&admins, &router->guard.key)) {
        workers_pause(running->workers, running->worker_count, running->barrier);
        if (changes_clients)
            SWAP(router->client_keys, clients);
        SWAP(router->guard.key, admins);
        workers_resume(running->barrier);
        log_warning("the keys follow the files even if a reload is refused; client keys now in "
                    "force: %zu, admin keys: %zu",
                    key_set_count(&router->client_keys), key_set_count(&router->guard.key));
    }
    key_set_free(&clients);
    key_set_free(&admins);
    return (!live->tenants_path || revoke_tenants(running, live)) && is_conclusive;
}
