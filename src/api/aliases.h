/* Other names for models, written ALIAS:MODEL, and the edit that puts the real name in a body. */
#pragma once

#include "api/inspection.h"
#include "base/budget.h"

struct alias {
    struct slice name;
    struct slice model;
};

/*
 * Either side of an entry may hold colons. Such an entry is cut at the first colon that is followed
 * by a known model. If there is no such colon, both sides are absent.
 */
struct alias alias_read(struct slice entry,
                        bool (*is_known)(const void *context, struct slice model),
                        const void *context);

/* The model that `name` stands for, or absent; it borrows `aliases`. */
struct slice alias_resolve(const struct strings *aliases, struct slice name,
                           bool (*is_known)(const void *context, struct slice model),
                           const void *context);

/* The model route that `name` stands for, by itself or as an alias; or NULL. */
const struct model_route *alias_find_route(const struct options *options, struct slice name);

/*
 * Replaces the model's name where `inspection` found it, and no other byte. The inspection is of no
 * use afterwards. `budget` is charged with the body's growth; false means that there is no room.
 */
bool body_rename_model(struct buffer *body, struct budget *budget,
                       const struct inspection *inspection, struct slice model);
