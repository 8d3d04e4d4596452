/* Model routes: names that stand for several models, by weight and then as fallbacks. */
#pragma once

#include "base/slice.h"

enum {
    MODEL_ROUTES_MAX = 256,
    ROUTE_MODELS_MAX = 16, /* Targets and fallbacks together. */
};

struct routed_model {
    char *name;
    uint64_t name_hash; /* The same in every process, and never zero. */
    double weight;      /* Zero for a fallback, and for a target that gets no new conversations. */
};

struct model_route {
    char *name;
    uint64_t name_hash;
    struct routed_model models[ROUTE_MODELS_MAX]; /* The targets, and then the fallbacks. */
    size_t target_count;
    size_t count;
};

struct model_routes {
    struct model_route *items;
    size_t count;
};

/* NULL if no route has that name. */
const struct model_route *model_routes_find(const struct model_routes *routes, struct slice name);
