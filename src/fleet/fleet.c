#include "fleet/fleet.h"

#include "base/clock.h"
#include "base/json_index.h"
#include "metrics/metrics.h"

#include <pthread.h>
#include <stdlib.h>

static const double first_tokens_per_byte = 0.25;

struct fleet {
    pthread_mutex_t lock;
    uint32_t cache_tokens;

    struct engine *engines[TARGETS_MAX]; /* In order of URL. */
    size_t engine_count;
    struct model *models[MODELS_MAX]; /* In order of name. */
    size_t model_count;
    struct model *unknown;
    _Atomic bool slot_taken[TARGETS_MAX];

    /* Rebuilt when next asked for, so that a burst of changes costs one build. */
    struct fleet_view *view;
    bool view_is_stale;
};

static struct model *create_model(struct slice name)
{
    struct model *model = calloc(1, sizeof *model + name.length + 1);
    if (model) {
        model->tokens_per_byte = first_tokens_per_byte;
        memcpy(model->name, name.data, name.length);
    }
    return model;
}

static void free_model(struct model *model)
{
    metrics_forget(model->name);
    free(model);
}

static struct model *intern_model(struct fleet *fleet, struct slice name)
{
    if (name.length == 0 || name.length > MODEL_NAME_BYTES_MAX ||
        memchr(name.data, '\0', name.length) || !utf8_is_valid(name.data, name.length))
        return NULL;

    size_t position = 0;
    for (; position < fleet->model_count; position++) {
        int order = slice_compare(slice_of(fleet->models[position]->name), name);
        if (order == 0)
            return fleet->models[position];
        if (order > 0)
            break;
    }

    struct model *model = fleet->model_count < MODELS_MAX ? create_model(name) : NULL;
    if (!model)
        return NULL;
    for (size_t i = fleet->model_count++; i > position; i--) {
        fleet->models[i] = fleet->models[i - 1];
        fleet->models[i]->position = i;
    }
    fleet->models[position] = model;
    model->position = position;
    fleet->view_is_stale = true;
    return model;
}

struct fleet *fleet_create(uint32_t cache_tokens)
{
    struct fleet *fleet = calloc(1, sizeof *fleet);
    if (fleet)
        fleet->unknown = create_model(SLICE("unknown"));
    if (!fleet || !fleet->unknown) {
        free(fleet);
        return NULL;
    }
    pthread_mutex_init(&fleet->lock, NULL);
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
        free_model(fleet->models[i]);
    free_model(fleet->unknown);
    free(fleet);
}

static bool init_target(struct target *target, struct engine *engine)
{
    struct fleet *fleet = engine->fleet;
    while (target->slot < TARGETS_MAX && fleet->slot_taken[target->slot])
        target->slot++;
    if (target->slot == TARGETS_MAX)
        return false;

    fleet->slot_taken[target->slot] = true;
    target->engine = engine;
    target->joined = target->identity = identity_create();
    target->cache_tokens = fleet->cache_tokens;
    target->foreign.sampled_s = clock_now_s();
    list_init(&target->load.prefills);
    list_init(&target->load.unstreamed);
    return true;
}

static struct engine *create_engine(struct fleet *fleet, const struct url *url)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    engine->url = *url;
    engine->references = 1;
    engine->fleet = fleet;
    if (!init_target(&engine->target, engine)) {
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
    engine->fleet->slot_taken[engine->target.slot] = false;
    for (size_t i = 0; i < engine->card_count; i++)
        free(engine->cards[i].json);
    free(engine->target.rings);
    free(engine->cards);
    free(engine);
}

static struct engine *find_or_insert(struct fleet *fleet, const struct url *url)
{
    size_t position = 0;
    for (; position < fleet->engine_count; position++) {
        int order = strcmp(fleet->engines[position]->url.text, url->text);
        if (order == 0)
            return fleet->engines[position];
        if (order > 0)
            break;
    }

    struct engine *engine = create_engine(fleet, url);
    if (!engine)
        return NULL;
    for (size_t i = fleet->engine_count++; i > position; i--)
        fleet->engines[i] = fleet->engines[i - 1];
    fleet->engines[position] = engine;
    fleet->view_is_stale = true;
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

static struct card *find_card(const struct engine *engine, struct slice name)
{
    for (size_t i = 0; i < engine->card_count; i++) {
        if (slice_is(name, engine->cards[i].model->name))
            return &engine->cards[i];
    }
    return NULL;
}

/* Cards stay in order of name, so that two engines' lists can be compared item by item. */
static struct card *add_card(struct engine *engine, struct slice name)
{
    struct model *model = intern_model(engine->fleet, name);
    struct card *cards =
        model ? reallocarray(engine->cards, engine->card_count + 1, sizeof *cards) : NULL;
    if (!cards)
        return NULL;

    size_t position = engine->card_count++;
    for (; position > 0 && cards[position - 1].model->position > model->position; position--)
        cards[position] = cards[position - 1];
    cards[position] = (struct card){.model = model};
    engine->cards = cards;
    engine->fleet->view_is_stale = true;
    return &cards[position];
}

bool fleet_declare_model(struct engine *engine, struct slice name, struct problem *problem)
{
    pthread_mutex_lock(&engine->fleet->lock);
    engine->declared = true;
    bool added = find_card(engine, name) || add_card(engine, name);
    pthread_mutex_unlock(&engine->fleet->lock);
    return added ||
           problem_set(problem,
                       "cannot add the model '%.*s': a fleet has at most %d names, each "
                       "of 1 to %d bytes of UTF-8",
                       SLICE_PRINT(slice_first(name, 100)), MODELS_MAX, MODEL_NAME_BYTES_MAX);
}

static void drop_unlisted_cards(struct engine *engine)
{
    size_t kept = 0;
    for (size_t i = 0; i < engine->card_count; i++) {
        if (engine->cards[i].json)
            engine->cards[kept++] = engine->cards[i];
    }
    engine->fleet->view_is_stale |= kept < engine->card_count;
    engine->card_count = kept;
}

void fleet_learn_models(struct engine *engine, const struct listed_model *listed, size_t count)
{
    pthread_mutex_lock(&engine->fleet->lock);
    for (size_t i = 0; i < engine->card_count; i++) {
        free(engine->cards[i].json);
        engine->cards[i].json = NULL;
    }

    for (size_t i = 0; i < MIN(count, MODELS_MAX); i++) {
        struct card *card = find_card(engine, listed[i].name);
        if (!card && !engine->declared)
            card = add_card(engine, listed[i].name);
        if (card && !card->json) {
            card->json = slice_duplicate(listed[i].json);
            card->model->is_adapter = listed[i].is_adapter;
        }
    }
    if (!engine->declared)
        drop_unlisted_cards(engine);
    pthread_mutex_unlock(&engine->fleet->lock);
}

bool fleet_write_card(struct engine *engine, const struct model *model, struct buffer *out)
{
    pthread_mutex_lock(&engine->fleet->lock);
    const struct card *card = find_card(engine, slice_of(model->name));
    bool has_card = card && card->json;
    if (has_card)
        buffer_append_text(out, card->json);
    pthread_mutex_unlock(&engine->fleet->lock);
    return has_card;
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
