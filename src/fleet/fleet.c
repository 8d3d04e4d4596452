#include "fleet/state.h"

#include "metrics/metrics.h"

#include <stdlib.h>

struct fleet *fleet_create(uint32_t cache_tokens)
{
    struct fleet *fleet = calloc(1, sizeof *fleet);
    if (fleet)
        fleet->unknown = model_create(SLICE("unknown"));
    if (!fleet || !fleet->unknown) {
        free(fleet);
        return NULL;
    }
    pthread_mutex_init(&fleet->lock, NULL);
    list_init(&fleet->listeners);
    fleet->cache_tokens = cache_tokens;
    fleet->view_is_stale = true;
    return fleet;
}

void fleet_destroy(struct fleet *fleet)
{
    if (!fleet)
        return;
    fleet_view_release(fleet->view);
    for (size_t i = 0; i < fleet->engine_count; i++)
        engine_release(fleet->engines[i]);
    for (size_t i = 0; i < fleet->model_count; i++)
        model_release(fleet->models[i]);
    model_release(fleet->unknown);
    free(fleet);
}

static struct engine *create_engine(struct fleet *fleet, const struct url *url)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    engine->url = *url;
    engine->references = 1;
    engine->fleet = fleet;
    engine->naming = engine_naming_of(url->text);
    engine->roles = 1U << ROLE_WHOLE;
    if (!target_create(engine, NO_RANK)) {
        free(engine);
        return NULL;
    }
    return engine;
}

void engine_release(struct engine *engine)
{
    if (atomic_fetch_sub(&engine->references, 1) > 1)
        return;
    metrics_forget(engine->url.text);
    for (size_t i = 0; i < engine->target_count; i++)
        target_destroy(engine->targets[i]);
    for (size_t i = 0; i < engine->card_count; i++)
        card_free(&engine->cards[i]);
    free(engine->cards);
    free(engine);
}

static struct engine *find_or_insert(struct fleet *fleet, const struct url *url)
{
    size_t position = 0;
    for (size_t end = fleet->engine_count; position < end;) {
        size_t middle = (position + end) / 2;
        int order = strcmp(fleet->engines[middle]->url.text, url->text);
        if (order == 0)
            return fleet->engines[middle];
        if (order > 0)
            end = middle;
        else
            position = middle + 1;
    }

    struct engine *engine = create_engine(fleet, url);
    if (!engine)
        return NULL;
    for (size_t i = fleet->engine_count++; i > position; i--)
        fleet->engines[i] = fleet->engines[i - 1];
    fleet->engines[position] = engine;
    fleet_changed(fleet);
    return engine;
}

struct engine *fleet_add(struct fleet *fleet, const struct url *url, struct problem *problem)
{
    pthread_mutex_lock(&fleet->lock);
    struct engine *engine = find_or_insert(fleet, url);
    pthread_mutex_unlock(&fleet->lock);
    if (!engine)
        problem_set(problem, "no room for %s: a fleet holds at most %d engines", url->text,
                    TARGETS_MAX);
    return engine;
}

void fleet_remove(struct engine *engine)
{
    struct fleet *fleet = engine->fleet;
    pthread_mutex_lock(&fleet->lock);
    size_t kept = 0;
    for (size_t i = 0; i < fleet->engine_count; i++) {
        if (fleet->engines[i] != engine)
            fleet->engines[kept++] = fleet->engines[i];
    }
    bool removed = kept < fleet->engine_count;
    fleet->engine_count = kept;
    fleet_changed(fleet);
    pthread_mutex_unlock(&fleet->lock);

    if (!removed)
        return;

    /* Not left to the last release, since an old view or a long stream can put that off. */
    metrics_forget(engine->url.text);
    engine_release(engine);
}

void fleet_listen(struct fleet *fleet, struct fleet_listener *listener)
{
    pthread_mutex_lock(&fleet->lock);
    list_append(&fleet->listeners, &listener->link);
    pthread_mutex_unlock(&fleet->lock);
}

void fleet_stop_listening(struct fleet *fleet, struct fleet_listener *listener)
{
    pthread_mutex_lock(&fleet->lock);
    list_remove(&listener->link);
    pthread_mutex_unlock(&fleet->lock);
}

static void tell_listeners(struct fleet *fleet)
{
    LIST_EACH (link, &fleet->listeners) {
        struct fleet_listener *listener = CONTAINER_OF(link, struct fleet_listener, link);
        listener->changed(listener);
    }
}

void fleet_changed(struct fleet *fleet)
{
    fleet->view_is_stale = true;
    tell_listeners(fleet);
}

void fleet_announce_change(struct fleet *fleet)
{
    pthread_mutex_lock(&fleet->lock);
    tell_listeners(fleet);
    pthread_mutex_unlock(&fleet->lock);
}

struct fleet_view *fleet_view(struct fleet *fleet)
{
    struct fleet_view *outdated = NULL;

    pthread_mutex_lock(&fleet->lock);
    if (fleet->view_is_stale) {
        outdated = fleet->view;
        fleet->view = fleet_view_build(fleet->engines, fleet->engine_count, fleet->models,
                                       fleet->model_count, fleet->unknown);
        fleet->view_is_stale = !fleet->view;
    }
    struct fleet_view *view = fleet->view;
    if (view)
        atomic_fetch_add_explicit(&view->references, 1, memory_order_relaxed);
    pthread_mutex_unlock(&fleet->lock);

    fleet_view_release(outdated);
    return view;
}
