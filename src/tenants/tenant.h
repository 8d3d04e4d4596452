/* A team that shares the fleet: what the operator allows it, and what it has used. */
#pragma once

#include "base/buffer.h"
#include "policy/policy.h"
#include "scheduler/share.h"

#include <pthread.h>

enum {
    TENANT_NAME_BYTES_MAX = 64
};

enum tenant_class {
    CLASS_INTERACTIVE = -1,
    CLASS_STANDARD,
    CLASS_BACKGROUND,
};

/* Zero means no limit. */
struct limits {
    int64_t requests_per_minute;
    int64_t tokens_per_minute;
    int64_t tokens_per_day;
    int64_t concurrent_requests;
};

/* Never changes once it has been read from the file. */
struct tenant_settings {
    _Atomic size_t references;
    double weight;
    enum tenant_class class;
    struct objectives objectives;
    struct limits limits;
    bool isolates_cache;
    bool has_model_list;
    struct buffer models; /* Of slices. */
};

/* It keeps its address, and so its share and its counts, across reloads. */
struct tenant {
    /* A reload replaces these, so they are read as options are: never past one turn of a loop. */
    struct tenant_settings *settings;
    struct share share;

    _Atomic size_t references;

    /* Under the registry's lock. */
    struct tenant *next_in_chain;
    struct list link; /* Among the listed tenants, or else among the others. */
    bool is_listed;

    char name[];
};

/* The defaults, with one reference. NULL means out of memory. */
struct tenant_settings *tenant_settings_create(void);
void tenant_settings_release(struct tenant_settings *settings); /* Accepts NULL. */

/* Has no references yet. NULL means out of memory. */
struct tenant *tenant_create(struct slice name, struct tenant_settings *settings);
void tenant_destroy(struct tenant *tenant); /* Accepts NULL. */

void tenant_adopt_settings(struct tenant *tenant, struct tenant_settings *settings);

/* The registry frees no tenant that has a reference. Both accept NULL. */
static inline struct tenant *tenant_retain(struct tenant *tenant)
{
    if (tenant)
        tenant->references++;
    return tenant;
}

static inline void tenant_release(struct tenant *tenant)
{
    if (tenant)
        tenant->references--;
}

/* A NULL tenant stands for the clients with plain keys or none, who may use every model. */
bool tenant_may_use(const struct tenant *tenant, struct slice model);

const char *tenant_class_name(enum tenant_class class);
