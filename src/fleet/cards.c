/* Which models each engine serves. */
#include "fleet/state.h"

#include "base/json_index.h"
#include "base/log.h"

#include <stdlib.h>

static const double first_tokens_per_byte = 0.25;

struct model *model_create(struct slice name)
{
    struct model *model = calloc(1, sizeof *model + name.length + 1);
    if (model) {
        model->tokens_per_byte = first_tokens_per_byte;
        memcpy(model->name, name.data, name.length);
    }
    return model;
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

    struct model *model = fleet->model_count < MODELS_MAX ? model_create(name) : NULL;
    if (!model)
        return NULL;
    if (fleet->model_count == MODELS_MAX - 1)
        log_warning("the fleet has had %d model names, and will learn no more", MODELS_MAX);
    for (size_t i = fleet->model_count++; i > position; i--) {
        fleet->models[i] = fleet->models[i - 1];
        fleet->models[i]->position = i;
    }
    fleet->models[position] = model;
    model->position = position;
    fleet->view_is_stale = true;
    return model;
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

static bool refuse_model(struct slice name, struct problem *problem)
{
    return problem_set(problem,
                       "cannot add the model '%.*s': a fleet has at most %d names, each "
                       "of 1 to %d bytes of UTF-8",
                       SLICE_PRINT(slice_first(name, 100)), MODELS_MAX, MODEL_NAME_BYTES_MAX);
}

bool fleet_declare_model(struct engine *engine, struct slice name, struct problem *problem)
{
    pthread_mutex_lock(&engine->fleet->lock);
    engine->declared = true;
    bool added = find_card(engine, name) || add_card(engine, name);
    pthread_mutex_unlock(&engine->fleet->lock);
    return added || refuse_model(name, problem);
}

bool fleet_expect_model(struct fleet *fleet, struct slice name, struct problem *problem)
{
    pthread_mutex_lock(&fleet->lock);
    struct model *model = intern_model(fleet, name);
    if (model)
        model->is_expected = true;
    pthread_mutex_unlock(&fleet->lock);
    return model || refuse_model(name, problem);
}

void fleet_keep_models(struct engine *engine, const char *const *names, size_t count)
{
    pthread_mutex_lock(&engine->fleet->lock);
    engine->declared = count > 0;
    size_t kept = 0;
    for (size_t i = 0; i < engine->card_count; i++) {
        bool stays = count == 0;
        for (size_t name = 0; name < count && !stays; name++)
            stays = strcmp(names[name], engine->cards[i].model->name) == 0;
        if (stays)
            engine->cards[kept++] = engine->cards[i];
        else
            free(engine->cards[i].json);
    }
    engine->fleet->view_is_stale |= kept < engine->card_count;
    engine->card_count = kept;
    pthread_mutex_unlock(&engine->fleet->lock);
}

void fleet_suspend_model(struct engine *engine, struct slice name, bool suspended)
{
    pthread_mutex_lock(&engine->fleet->lock);
    struct card *card = find_card(engine, name);
    if (card && card->suspended != suspended) {
        card->suspended = suspended;
        engine->fleet->view_is_stale = true;
    }
    pthread_mutex_unlock(&engine->fleet->lock);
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

    bool whole = true;
    for (size_t i = 0; i < MIN(count, MODELS_MAX); i++) {
        struct card *card = find_card(engine, listed[i].name);
        if (!card && !engine->declared)
            card = add_card(engine, listed[i].name);
        if (card && !card->json) {
            card->json = slice_duplicate(listed[i].json);
            whole &= card->json != NULL;
            card->model->is_adapter = listed[i].is_adapter;
        }
    }
    if (!engine->declared && whole)
        drop_unlisted_cards(engine);
    pthread_mutex_unlock(&engine->fleet->lock);
}

const struct model *fleet_read_model(const struct engine *engine, size_t position)
{
    pthread_mutex_lock(&engine->fleet->lock);
    const struct model *model =
        position < engine->card_count ? engine->cards[position].model : NULL;
    pthread_mutex_unlock(&engine->fleet->lock);
    return model;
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
