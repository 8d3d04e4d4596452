#pragma once

#include "cache/holdings.h"
#include "config/options.h"

/* `seeded` is set to whether the seed is known. If not, the scheme is a guess, and it warns. */
bool lmcache_scheme(const struct options *options, struct chain_scheme *scheme, bool *seeded,
                    struct problem *problem);

bool lmcache_scheme_check(const struct options *options, struct problem *problem);
