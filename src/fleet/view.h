/* The fleet at one moment: who serves what. It never changes, so it is read without a lock. */
#pragma once

#include "fleet/engine.h"

enum {
    POOL_SMALL_MAX = 64
};

/* The targets that can serve a model, available or not, in order of URL. */
struct pool {
    struct model *model;
    struct target **targets;
    size_t count;
    uint16_t *positions; /* By slot, unless the pool is small. */
    uint32_t slot_count;
    uint32_t outsider_count;  /* The fleet's other targets. */
    uint32_t context_tokens;  /* The longest that any of its engines is known to take. */
    bool serves_higher_first; /* Any of its engines does. */
};

/* NULL if the pool has no target in that slot. */
struct target *pool_find(const struct pool *pool, uint32_t slot);

/* The part of the pool that is that engine's, which may be empty. It borrows `pool`. */
struct pool pool_narrow(const struct pool *pool, const struct engine *engine);

struct fleet_view {
    _Atomic size_t references;
    struct engine **engines;
    size_t engine_count;
    struct pool *pools; /* One for each model, in order of name. */
    size_t pool_count;

    struct pool everyone;

    /* For a model that no engine lists: everyone if all list the same, else those with no list. */
    struct pool unlisted;

    struct target **storage;
};

/* NULL if the fleet has never had that model, or has forgotten it. */
const struct pool *fleet_view_find(const struct fleet_view *view, struct slice model);

/* Each model's pool in turn, and last, at `pool_count`, the one for unlisted models. */
static inline const struct pool *fleet_view_pool(const struct fleet_view *view, size_t position)
{
    return position < view->pool_count ? &view->pools[position] : &view->unlisted;
}

/* By the text of its parsed URL. May be NULL. */
struct engine *fleet_view_find_engine(const struct fleet_view *view, const char *url);

void fleet_view_release(struct fleet_view *view); /* Accepts NULL. */

/* For fleet.c, under its lock. Both lists are sorted. NULL means out of memory. */
struct fleet_view *fleet_view_build(struct engine *const *engines, size_t engine_count,
                                    struct model *const *models, size_t model_count,
                                    struct model *unknown);
