/* Which models each engine serves. */
#include "fleet/state.h"

#include "base/json.h"
#include "base/json_index.h"
#include "base/log.h"

#include <stdlib.h>

/* Adapters come and go, while a base model with no engine may be waiting to be scaled up. */
static bool is_more_dispensable(const struct model *one, const struct model *other)
{
    return one->is_adapter != other->is_adapter ? one->is_adapter
                                                : one->listed_at < other->listed_at;
}

/* Returns false if every name is in use. */
static bool forget_one_model(struct fleet *fleet)
{
    struct model *forgotten = NULL;
    for (size_t i = 0; i < fleet->model_count; i++) {
        struct model *model = fleet->models[i];
        if (model->card_count == 0 && !model->is_expected &&
            (!forgotten || is_more_dispensable(model, forgotten)))
            forgotten = model;
    }

    if (!forgotten && !fleet->was_full)
        log_warning("the fleet has %d model names in use, and learns no more until one goes",
                    MODELS_MAX);
    fleet->was_full = !forgotten;
    if (!forgotten)
        return false;

    fleet->model_count--;
    for (size_t i = forgotten->position; i < fleet->model_count; i++) {
        fleet->models[i] = fleet->models[i + 1];
        fleet->models[i]->position = i;
    }
    fleet_changed(fleet);
    model_release(forgotten);
    return true;
}

static struct model *insert_model(struct fleet *fleet, struct slice name)
{
    bool has_room = fleet->model_count < MODELS_MAX || forget_one_model(fleet);
    struct model *model = has_room ? model_create(name) : NULL;
    if (!model)
        return NULL;

    size_t position = fleet->model_count++;
    for (; position > 0 && strcmp(fleet->models[position - 1]->name, model->name) > 0; position--) {
        fleet->models[position] = fleet->models[position - 1];
        fleet->models[position]->position = position;
    }
    fleet->models[position] = model;
    model->position = position;
    fleet_changed(fleet);
    return model;
}

static int compare_to_model(const void *name, const void *model)
{
    return slice_compare(*(const struct slice *)name,
                         slice_of((*(struct model *const *)model)->name));
}

static struct model *intern_model(struct fleet *fleet, struct slice name)
{
    if (name.length == 0 || name.length > MODEL_NAME_BYTES_MAX ||
        memchr(name.data, '\0', name.length) || !utf8_is_valid(name.data, name.length))
        return NULL;

    struct model **known =
        bsearch(&name, fleet->models, fleet->model_count, sizeof(struct model *), compare_to_model);
    return known ? *known : insert_model(fleet, name);
}

void card_free(struct card *card)
{
    free(card->json);
    card->model->card_count--;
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
    model->card_count++;
    model->listed_at = ++engine->fleet->mentions;
    engine->cards = cards;
    fleet_changed(engine->fleet);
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
            card_free(&engine->cards[i]);
    }
    if (kept < engine->card_count)
        fleet_changed(engine->fleet);
    engine->card_count = kept;
    pthread_mutex_unlock(&engine->fleet->lock);
}

void fleet_suspend_model(struct engine *engine, struct slice name, bool suspended)
{
    pthread_mutex_lock(&engine->fleet->lock);
    struct card *card = find_card(engine, name);
    if (card && card->suspended != suspended) {
        card->suspended = suspended;
        fleet_changed(engine->fleet);
    }
    pthread_mutex_unlock(&engine->fleet->lock);
}

static void drop_unlisted_cards(struct engine *engine)
{
    size_t kept = 0;
    for (size_t i = 0; i < engine->card_count; i++) {
        if (engine->cards[i].json)
            engine->cards[kept++] = engine->cards[i];
        else
            card_free(&engine->cards[i]);
    }
    if (kept < engine->card_count)
        fleet_changed(engine->fleet);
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
    uint32_t context_tokens = 0;
    uint32_t adapters = 0;
    for (size_t i = 0; i < MIN(count, MODELS_MAX); i++) {
        context_tokens = MAX(context_tokens, listed[i].context_tokens);
        adapters += listed[i].is_adapter;

        struct card *card = find_card(engine, listed[i].name);
        if (!card && !engine->declared)
            card = add_card(engine, listed[i].name);
        if (card && !card->json) {
            card->json = slice_duplicate(listed[i].json);
            whole &= card->json != NULL;
            card->model->is_adapter = listed[i].is_adapter;
            card->model->takes_adapter_suffix |= listed[i].is_from_sglang;
            card->model->listed_at = ++engine->fleet->mentions;
        }
    }
    if (!engine->declared && whole)
        drop_unlisted_cards(engine);

    engine->listed_adapters = adapters;
    if (atomic_exchange(&engine->context_tokens, context_tokens) != context_tokens)
        fleet_changed(engine->fleet);
    pthread_mutex_unlock(&engine->fleet->lock);
}

void fleet_set_priority_order(struct engine *engine, bool serves_higher_first)
{
    pthread_mutex_lock(&engine->fleet->lock);
    if (atomic_exchange(&engine->serves_higher_first, serves_higher_first) != serves_higher_first)
        fleet_changed(engine->fleet);
    pthread_mutex_unlock(&engine->fleet->lock);
}

bool fleet_has_suspended_all(const struct engine *engine)
{
    pthread_mutex_lock(&engine->fleet->lock);
    bool all = engine->card_count > 0;
    for (size_t i = 0; all && i < engine->card_count; i++)
        all = engine->cards[i].suspended;
    pthread_mutex_unlock(&engine->fleet->lock);
    return all;
}

void fleet_write_model_names(const struct engine *engine, size_t count_max, struct buffer *out)
{
    buffer_append_byte(out, '[');
    pthread_mutex_lock(&engine->fleet->lock);
    for (size_t i = 0; i < MIN(engine->card_count, count_max); i++) {
        buffer_append_text(out, i > 0 ? "," : "");
        json_write_string(out, slice_of(engine->cards[i].model->name));
    }
    pthread_mutex_unlock(&engine->fleet->lock);
    buffer_append_byte(out, ']');
}

/* Needs the fleet's lock. */
static const struct model *base_model(const struct engine *engine)
{
    const struct model *base = engine->fleet->unknown;
    for (size_t i = engine->card_count; i-- > 0;) {
        if (!engine->cards[i].model->is_adapter)
            base = engine->cards[i].model;
    }
    return base;
}

void fleet_write_base_model(const struct engine *engine, struct buffer *out)
{
    pthread_mutex_lock(&engine->fleet->lock);
    json_write_string(out, slice_of(base_model(engine)->name));
    pthread_mutex_unlock(&engine->fleet->lock);
}

const struct pool *fleet_find_base_pool(const struct fleet_view *view, const struct engine *engine)
{
    pthread_mutex_lock(&engine->fleet->lock);
    const struct pool *pool = fleet_view_find(view, slice_of(base_model(engine)->name));
    pthread_mutex_unlock(&engine->fleet->lock);
    return pool;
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

bool fleet_write_base_card(struct engine *engine, const struct model *model, struct buffer *out)
{
    if (model && !model->is_adapter && fleet_write_card(engine, model, out))
        return true;

    pthread_mutex_lock(&engine->fleet->lock);
    const char *json = NULL;
    for (size_t i = 0; i < engine->card_count && !json; i++)
        json = engine->cards[i].model->is_adapter ? NULL : engine->cards[i].json;
    buffer_append_text(out, json);
    pthread_mutex_unlock(&engine->fleet->lock);
    return json != NULL;
}
