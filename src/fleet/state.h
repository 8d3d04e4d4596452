/* The fleet's own record. Private to this folder. */
#pragma once

#include "fleet/fleet.h"

#include <pthread.h>

struct fleet {
    pthread_mutex_t lock;
    uint32_t cache_tokens;

    struct engine *engines[TARGETS_MAX]; /* In order of URL. */
    size_t engine_count;
    struct model *models[MODELS_MAX]; /* In order of name. */
    size_t model_count;
    uint64_t mentions; /* Of a model, by an engine or for one. */
    bool was_full;     /* The last new name found no room. */
    struct model *unknown;
    _Atomic bool slot_taken[TARGETS_MAX];

    struct list listeners;

    /* Rebuilt when next asked for, so that a burst of changes costs one build. */
    struct fleet_view *view;
    bool view_is_stale;
};

/* Has the view rebuilt, and tells the listeners. Needs the lock. */
void fleet_changed(struct fleet *fleet);

/* Adds it to the engine; needs the lock. NULL means that there is no room. */
struct target *target_create(struct engine *engine, int rank);
void target_destroy(struct target *target);

struct engine_naming engine_naming_of(const char *name);

void card_free(struct card *card);
