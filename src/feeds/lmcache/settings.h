/* --lmcache-instance: which engine each LMCache instance or server belongs to. */
#pragma once

#include "base/url.h"
#include "config/options.h"

struct lmcache_setting {
    char *instance;
    struct url url;
};

struct lmcache_settings {
    struct lmcache_setting *items;
    size_t count;
};

/* Borrows nothing. Free them whatever the result. */
bool lmcache_settings_read(struct lmcache_settings *settings, const struct options *options,
                           struct problem *problem);
void lmcache_settings_free(struct lmcache_settings *settings);

/* These give NULL if there is none. */
const struct lmcache_setting *lmcache_setting_of_instance(const struct lmcache_settings *settings,
                                                          struct slice instance);
const struct lmcache_setting *lmcache_setting_of_engine(const struct lmcache_settings *settings,
                                                        const struct url *url);
