/* Services outside the fleet that serve some models. Any thread may read them. */
#pragma once

#include "base/buffer.h"
#include "base/url.h"

#include <stdatomic.h>

struct provider {
    const char *name;
    struct url url;
    struct buffer headers; /* All the lines of a request but its host and length. */
    double timeout_s;
    uint64_t retries_max;
};

/* A name that clients may use: a model's id, or one of its aliases. */
struct provided_model {
    const char *name;
    const char *id;
    const struct provider *provider;
    _Atomic bool withdrawn; /* The provider does not list it. */
};

struct providers;

/* Reads the file, and the variables that it names. NULL means that `problem` is set. */
struct providers *providers_load(const char *path, struct problem *problem);
void providers_destroy(struct providers *providers); /* Accepts NULL. */

/* These take NULL for no providers. Both lists are in the file's order. */
const struct provider *providers_list(const struct providers *providers, size_t *count);
struct provided_model *providers_models(const struct providers *providers, size_t *count);

/* NULL if no provider offers a model by that name. */
const struct provided_model *providers_find(const struct providers *providers, struct slice name);
