/* A team that shares the fleet: what the operator allows it, and what it has used. */
#pragma once

#include "base/buffer.h"
#include "policy/policy.h"
#include "scheduler/share.h"
#include "tenants/quota.h"

#include <pthread.h>

enum {
    TENANT_NAME_BYTES_MAX = 64,
    TENANT_MODELS_MAX = 32, /* Its usage of any more is counted together. */
};

enum tenant_class {
    CLASS_INTERACTIVE = -1,
    CLASS_STANDARD,
    CLASS_BACKGROUND,
};

enum tally {
    TALLY_REQUESTS,
    TALLY_PROMPT_TOKENS,
    TALLY_CACHED_TOKENS,
    TALLY_OUTPUT_TOKENS,
    TALLY_ESTIMATED_TOKENS,
    TALLY_COUNT,
};

/* What a tenant has used of one model through this process. It lasts as long as the tenant. */
struct model_usage {
    struct model_usage *next;
    uint64_t counts[TALLY_COUNT];
    char model[];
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
    struct share
        job_share; /* Its jobs take only idle time, which costs its other requests nothing. */

    _Atomic size_t references;

    pthread_mutex_t lock; /* For the next three. */
    struct quota quota;
    struct model_usage *usage;
    uint64_t refusals[LIMIT_COUNT];

    struct list change; /* See changes.h. */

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

/* Takes the tenant's lock, and brings its quota up to the present. */
struct quota *tenant_lock_quota(struct tenant *tenant);

static inline void tenant_unlock(struct tenant *tenant)
{
    pthread_mutex_unlock(&tenant->lock);
}

/* A NULL tenant stands for the clients with plain keys or none, who may use every model. */
bool tenant_may_use(const struct tenant *tenant, struct slice model);

const char *tenant_class_name(enum tenant_class class);
