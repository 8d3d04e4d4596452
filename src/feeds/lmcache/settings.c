#include "feeds/lmcache/settings.h"

#include <stdlib.h>

const struct lmcache_setting *lmcache_setting_of_instance(const struct lmcache_settings *settings,
                                                          struct slice instance)
{
    for (size_t i = 0; i < settings->count; i++) {
        if (slice_is(instance, settings->items[i].instance))
            return &settings->items[i];
    }
    return NULL;
}

const struct lmcache_setting *lmcache_setting_of_engine(const struct lmcache_settings *settings,
                                                        const struct url *url)
{
    for (size_t i = 0; i < settings->count; i++) {
        if (strcmp(settings->items[i].url.text, url->text) == 0)
            return &settings->items[i];
    }
    return NULL;
}

static bool add_setting(struct lmcache_settings *settings, const char *text,
                        struct problem *problem)
{
    struct slice rest = slice_of(text);
    struct slice instance = slice_cut(&rest, '=');
    if (instance.length == 0 || !rest.data)
        return problem_set(problem, "each --lmcache-instance must have the form ID=URL");

    struct lmcache_setting *setting = &settings->items[settings->count];
    struct problem cause;
    if (!url_parse(rest, &setting->url, &cause))
        return problem_set(problem, "--lmcache-instance %.*s: %s", SLICE_PRINT(instance),
                           cause.message);
    if (lmcache_setting_of_instance(settings, instance))
        return problem_set(problem, "--lmcache-instance names %.*s twice", SLICE_PRINT(instance));

    setting->instance = slice_duplicate(instance);
    settings->count++;
    return setting->instance || problem_set(problem, "out of memory");
}

bool lmcache_settings_read(struct lmcache_settings *settings, const struct options *options,
                           struct problem *problem)
{
    const struct strings *texts = &options->lmcache_instances;
    *settings = (struct lmcache_settings){calloc(texts->count + 1, sizeof *settings->items)};
    if (!settings->items)
        return problem_set(problem, "out of memory");

    for (size_t i = 0; i < texts->count; i++) {
        if (!add_setting(settings, texts->items[i], problem))
            return false;
    }
    return true;
}

void lmcache_settings_free(struct lmcache_settings *settings)
{
    for (size_t i = 0; i < settings->count; i++)
        free(settings->items[i].instance);
    free(settings->items);
}
