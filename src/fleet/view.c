#include "fleet/view.h"

#include <stdlib.h>

static int compare_to_pool(const void *name, const void *pool)
{
    return slice_compare(*(const struct slice *)name,
                         slice_of(((const struct pool *)pool)->model->name));
}

const struct pool *fleet_view_find(const struct fleet_view *view, struct slice model)
{
    return bsearch(&model, view->pools, view->pool_count, sizeof *view->pools, compare_to_pool);
}

struct target *pool_find(const struct pool *pool, uint32_t slot)
{
    if (pool->positions) {
        struct target *target = pool->targets[slot < pool->slot_count ? pool->positions[slot] : 0];
        return target->slot == slot ? target : NULL;
    }
    for (size_t i = 0; i < pool->count; i++) {
        if (pool->targets[i]->slot == slot)
            return pool->targets[i];
    }
    return NULL;
}

struct pool pool_narrow(const struct pool *pool, const struct engine *engine)
{
    size_t start = 0;
    while (start < pool->count && pool->targets[start]->engine != engine)
        start++;
    size_t end = start;
    while (end < pool->count && pool->targets[end]->engine == engine)
        end++;
    return (struct pool){pool->model, pool->targets + start, end - start};
}

static bool index_slots(struct pool *pool)
{
    if (pool->count <= POOL_SMALL_MAX)
        return true;
    uint32_t highest = 0;
    for (size_t i = 0; i < pool->count; i++)
        highest = MAX(highest, pool->targets[i]->slot);

    pool->slot_count = highest + 1;
    pool->positions = calloc(pool->slot_count, sizeof *pool->positions);
    for (size_t i = 0; pool->positions && i < pool->count; i++)
        pool->positions[pool->targets[i]->slot] = (uint16_t)i;
    return pool->positions != NULL;
}

struct engine *fleet_view_find_engine(const struct fleet_view *view, const char *url)
{
    for (size_t i = 0; i < view->engine_count; i++) {
        if (strcmp(view->engines[i]->url.text, url) == 0)
            return view->engines[i];
    }
    return NULL;
}

void fleet_view_release(struct fleet_view *view)
{
    if (!view || atomic_fetch_sub(&view->references, 1) > 1)
        return;
    for (size_t i = 0; i < view->engine_count; i++)
        engine_release(view->engines[i]);
    for (size_t i = 0; i < view->pool_count; i++) {
        model_release(view->pools[i].model);
        free(view->pools[i].positions);
    }
    free(view->everyone.positions);
    free(view->unlisted.positions);
    free(view->engines);
    free(view->pools);
    free(view->storage);
    free(view);
}

/* Without storage, only counts. */
static void join(struct pool *pool, struct engine *engine)
{
    pool->context_tokens = MAX(pool->context_tokens, engine->context_tokens);
    pool->serves_higher_first |= engine->serves_higher_first;
    for (size_t i = 0; i < engine->target_count; i++) {
        if (engine->targets[i]->retired)
            continue;
        if (pool->targets)
            pool->targets[pool->count] = engine->targets[i];
        pool->count++;
    }
}

/* An engine whose models every listing engine shares, or NULL if they differ or none lists. */
static const struct engine *find_typical(const struct fleet_view *view)
{
    const struct engine *typical = NULL;
    for (size_t i = 0; i < view->engine_count; i++) {
        const struct engine *engine = view->engines[i];
        if (engine->card_count == 0)
            continue;
        if (!typical)
            typical = engine;

        if (engine->card_count != typical->card_count)
            return NULL;
        for (size_t card = 0; card < engine->card_count; card++) {
            if (engine->cards[card].model != typical->cards[card].model)
                return NULL;
        }
    }
    return typical;
}

static void fill_pools(struct fleet_view *view)
{
    const struct engine *typical = find_typical(view);
    for (size_t i = 0; i < view->engine_count; i++) {
        struct engine *engine = view->engines[i];
        join(&view->everyone, engine);
        if (typical || engine->card_count == 0)
            join(&view->unlisted, engine);

        /* An engine that will not say what it serves is taken to be like all the others. */
        const struct engine *lister = typical && engine->card_count == 0 ? typical : engine;
        for (size_t card = 0; card < lister->card_count; card++) {
            if (!lister->cards[card].suspended)
                join(&view->pools[lister->cards[card].model->position], engine);
        }
    }
}

static struct target **assign_storage(struct pool *pool, struct target **storage)
{
    pool->targets = storage;
    storage += pool->count;
    pool->count = 0;
    return storage;
}

static bool build_pools(struct fleet_view *view)
{
    fill_pools(view);
    size_t total = view->everyone.count + view->unlisted.count;
    for (size_t i = 0; i < view->pool_count; i++)
        total += view->pools[i].count;

    view->storage = calloc(total + 1, sizeof(struct target *));
    if (!view->storage)
        return false;
    struct target **next = assign_storage(&view->everyone, view->storage);
    next = assign_storage(&view->unlisted, next);
    for (size_t i = 0; i < view->pool_count; i++)
        next = assign_storage(&view->pools[i], next);
    fill_pools(view);

    bool is_indexed = index_slots(&view->everyone) && index_slots(&view->unlisted);
    for (size_t i = 0; i < view->pool_count && is_indexed; i++) {
        view->pools[i].outsider_count = (uint32_t)(view->everyone.count - view->pools[i].count);
        is_indexed = index_slots(&view->pools[i]);
    }
    return is_indexed;
}

struct fleet_view *fleet_view_build(struct engine *const *engines, size_t engine_count,
                                    struct model *const *models, size_t model_count,
                                    struct model *unknown)
{
    struct fleet_view *view = calloc(1, sizeof *view);
    if (!view)
        return NULL;
    view->references = 1;
    view->everyone.model = view->unlisted.model = unknown;
    view->engines = calloc(engine_count + 1, sizeof(struct engine *));
    view->pools = calloc(model_count + 1, sizeof *view->pools);

    if (view->engines && view->pools) {
        for (; view->engine_count < engine_count; view->engine_count++)
            view->engines[view->engine_count] = engine_retain(engines[view->engine_count]);
        for (; view->pool_count < model_count; view->pool_count++)
            view->pools[view->pool_count].model = model_retain(models[view->pool_count]);
        if (build_pools(view))
            return view;
    }
    fleet_view_release(view);
    return NULL;
}
