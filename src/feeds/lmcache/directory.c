#include "feeds/lmcache/directory.h"

#include "base/clock.h"
#include "feeds/lmcache/settings.h"
#include "net/resolver.h"

#include <math.h>
#include <stdlib.h>

/* An engine, and where its workers would report from. */
struct site {
    struct engine *engine;
    bool reserved; /* A setting names it, so it takes no instance by address. */
    struct ip_address addresses[ADDRESSES_MAX];
    double resolved_s; /* Infinite if its host is an address already. */
};

struct lmcache_directory {
    const struct control *control;
    struct lmcache_settings settings;

    struct fleet_view *view;
    struct site *sites; /* One for each engine of the view, and like them in order of URL. */
    size_t site_count;
};

struct lmcache_directory *lmcache_directory_create(const struct control *control,
                                                   struct problem *problem)
{
    struct lmcache_directory *directory = malloc(sizeof *directory);
    if (!directory) {
        problem_set(problem, "out of memory");
        return NULL;
    }

    *directory = (struct lmcache_directory){control};
    if (lmcache_settings_read(&directory->settings, control->options, problem))
        return directory;
    lmcache_directory_destroy(directory);
    return NULL;
}

void lmcache_directory_destroy(struct lmcache_directory *directory)
{
    if (!directory)
        return;
    fleet_view_release(directory->view);
    free(directory->sites);
    lmcache_settings_free(&directory->settings);
    free(directory);
}

static int compare_to_site(const void *url, const void *site)
{
    return strcmp(url, ((const struct site *)site)->engine->url.text);
}

static struct site *find_site(const struct lmcache_directory *directory, const struct url *url)
{
    if (directory->site_count == 0)
        return NULL;
    return bsearch(url->text, directory->sites, directory->site_count, sizeof *directory->sites,
                   compare_to_site);
}

/* Says whether they have changed. A lookup that fails or is under way changes nothing. */
static bool learn_addresses(struct site *site)
{
    struct buffer answer = {0};
    const char *fault;
    if (resolve_all(site->engine->url.host, &answer, &fault))
        site->resolved_s = clock_now_s();

    const union address *found = (const void *)answer.data;
    size_t count = MIN(answer.length / sizeof *found, ADDRESSES_MAX);
    struct ip_address addresses[ADDRESSES_MAX] = {0};
    for (size_t i = 0; i < count; i++)
        addresses[i] = ip_from_socket(&found[i].any);
    buffer_free(&answer);

    bool changed = count > 0 && memcmp(site->addresses, addresses, sizeof addresses) != 0;
    if (changed)
        memcpy(site->addresses, addresses, sizeof addresses);
    return changed;
}

static struct site make_site(const struct lmcache_directory *directory, struct engine *engine)
{
    const struct site *known = find_site(directory, &engine->url);
    if (known && known->engine == engine)
        return *known;

    struct site site = {.engine = engine, .addresses = {ip_parse(slice_of(engine->url.host))}};
    site.resolved_s = ip_is_set(site.addresses[0]) ? INFINITY : -INFINITY;
    return site;
}

static bool follow_fleet(struct lmcache_directory *directory)
{
    struct fleet_view *view = fleet_view(directory->control->fleet);
    bool is_new = view && view != directory->view;
    struct site *sites = is_new ? calloc(view->engine_count + 1, sizeof *sites) : NULL;
    if (!sites) {
        fleet_view_release(view);
        return false;
    }

    for (size_t i = 0; i < view->engine_count; i++)
        sites[i] = make_site(directory, view->engines[i]);
    free(directory->sites);
    fleet_view_release(directory->view);
    directory->view = view;
    directory->sites = sites;
    directory->site_count = view->engine_count;

    for (size_t i = 0; i < directory->settings.count; i++) {
        struct site *site = find_site(directory, &directory->settings.items[i].url);
        if (site)
            site->reserved = true;
    }
    return true;
}

bool lmcache_directory_refresh(struct lmcache_directory *directory, double age_max_s)
{
    bool changed = follow_fleet(directory);
    double stale_before_s = clock_now_s() - age_max_s;
    for (size_t i = 0; i < directory->site_count; i++) {
        if (directory->sites[i].resolved_s < stale_before_s)
            changed |= learn_addresses(&directory->sites[i]);
    }
    return changed;
}

static bool has_address(const struct site *site, struct ip_address address)
{
    for (size_t i = 0; i < ADDRESSES_MAX && ip_is_set(site->addresses[i]); i++) {
        if (ip_equal(site->addresses[i], address))
            return true;
    }
    return false;
}

struct engine *lmcache_directory_find(const struct lmcache_directory *directory,
                                      const char *instance, struct ip_address address,
                                      const char **obstacle)
{
    const struct lmcache_setting *setting =
        lmcache_setting_of_instance(&directory->settings, slice_of(instance));
    if (setting) {
        const struct site *site = find_site(directory, &setting->url);
        *obstacle = "the URL that it is given is not in the fleet";
        return site ? site->engine : NULL;
    }

    const struct site *match = NULL;
    size_t matches = 0;
    for (size_t i = 0; i < directory->site_count; i++) {
        if (has_address(&directory->sites[i], address)) {
            match = &directory->sites[i];
            matches++;
        }
    }
    if (matches == 1 && !match->reserved)
        return match->engine;

    if (matches == 0)
        *obstacle = ip_is_set(address) ? "no engine has its address" : "it has given no address";
    else if (matches == 1)
        *obstacle = "the engine at its address is given to another instance";
    else
        *obstacle = "several engines have its address";
    return NULL;
}
