/* The engines and their models. Any thread may call; it locks inside. */
#pragma once

#include "base/buffer.h"
#include "fleet/view.h"

/* These also bound the values of the `model` label. */
enum {
    MODELS_MAX = 4096,
    MODEL_NAME_BYTES_MAX = 512
};

struct fleet;

/* `cache_tokens` is assumed for an engine until it says otherwise. NULL means out of memory. */
struct fleet *fleet_create(uint32_t cache_tokens);
void fleet_destroy(struct fleet *fleet); /* Accepts NULL. No engine may still be held. */

/* Finds or adds the engine, which starts unhealthy. The fleet holds the reference. */
struct engine *fleet_add(struct fleet *fleet, const struct url *url, struct problem *problem);

/* Requests in flight go on. The caller must hold a reference of its own to use it further. */
void fleet_remove(struct engine *engine);

/* Finds, revives or adds a rank's target, in place of the engine's rankless one. May be NULL. */
struct target *fleet_add_rank(struct engine *engine, int rank);
void fleet_retire_rank(struct target *target);

/* Makes these the engine's only ranks. With none, it is one target again. */
void fleet_set_ranks(struct engine *engine, const int *ranks, size_t count);

/* Gives it the id that follows from this name, and counts it as created now. */
void fleet_name_engine(struct engine *engine, const char *name);
struct engine_naming fleet_read_naming(const struct engine *engine);

/* The caller releases it. NULL if no engine has that id. */
struct engine *fleet_find_by_id(struct fleet *fleet, struct slice id);

bool fleet_declare_model(struct engine *engine, struct slice name, struct problem *problem);

/* Withdraws its other declared models. With none left to keep, its own list counts again. */
void fleet_keep_models(struct engine *engine, const char *const *names, size_t count);

/* Makes the name known, though no engine may serve it. */
bool fleet_expect_model(struct fleet *fleet, struct slice name, struct problem *problem);

void fleet_suspend_model(struct engine *engine, struct slice name, bool suspended);
bool fleet_has_suspended_all(const struct engine *engine);

struct listed_model {
    struct slice name;
    struct slice json;
    bool is_adapter;
    uint32_t context_tokens; /* Zero if the card does not give it. */
    bool is_from_sglang;
};

/* Takes in what the engine's /v1/models says. */
void fleet_learn_models(struct engine *engine, const struct listed_model *listed, size_t count);

void fleet_set_priority_order(struct engine *engine, bool serves_higher_first);

/* These append JSON: a list of its models' names, and the first that is no adapter's. */
void fleet_write_model_names(const struct engine *engine, size_t count_max, struct buffer *out);
void fleet_write_base_model(const struct engine *engine, struct buffer *out);

/* Appends the card of the model or, for an adapter, NULL or an unlisted model, of a base model. */
bool fleet_write_base_card(struct engine *engine, const struct model *model, struct buffer *out);

/* The pool of the first base model that the engine lists. May be NULL. */
const struct pool *fleet_find_base_pool(const struct fleet_view *view, const struct engine *engine);

/* Appends the engine's own card for the model. False means that it has none. */
bool fleet_write_card(struct engine *engine, const struct model *model, struct buffer *out);

/* Embedded in whatever wants to hear that an engine's availability has changed. */
struct fleet_listener {
    struct list link;
    void (*changed)(struct fleet_listener *listener); /* On any thread, under the fleet's lock. */
};

void fleet_listen(struct fleet *fleet, struct fleet_listener *listener);
void fleet_stop_listening(struct fleet *fleet, struct fleet_listener *listener);

/* Call after changing whether an engine can take requests. The functions here do so themselves. */
void fleet_announce_change(struct fleet *fleet);

/* The caller releases it. NULL means out of memory. */
struct fleet_view *fleet_view(struct fleet *fleet);
