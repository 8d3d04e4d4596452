#include "tenants/tenant.h"

#include "base/clock.h"

#include <math.h>
#include <stdlib.h>

/* A class multiplies the weight by this, so a higher one goes first and a lower one still goes. */
static const double class_advantage = 10;

struct tenant_settings *tenant_settings_create(void)
{
    struct tenant_settings *settings = malloc(sizeof *settings);
    if (settings)
        *settings = (struct tenant_settings){.references = 1, .weight = 1};
    return settings;
}

void tenant_settings_release(struct tenant_settings *settings)
{
    if (!settings || --settings->references > 0)
        return;
    buffer_free(&settings->models);
    free(settings);
}

struct tenant *tenant_create(struct slice name, struct tenant_settings *settings)
{
    struct tenant *tenant = calloc(1, sizeof *tenant + name.length + 1);
    if (!tenant)
        return NULL;
    memcpy(tenant->name, name.data, name.length);
    share_init(&tenant->share, 1);
    share_init(&tenant->job_share, 1);
    pthread_mutex_init(&tenant->lock, NULL);
    list_init(&tenant->change);
    list_init(&tenant->link);
    tenant_adopt_settings(tenant, settings);
    return tenant;
}

void tenant_destroy(struct tenant *tenant)
{
    if (!tenant)
        return;
    while (tenant->usage) {
        struct model_usage *usage = tenant->usage;
        tenant->usage = usage->next;
        free(usage);
    }
    tenant_settings_release(tenant->settings);
    free(tenant);
}

void tenant_adopt_settings(struct tenant *tenant, struct tenant_settings *settings)
{
    settings->references++;
    tenant_settings_release(tenant->settings);
    tenant->settings = settings;
    tenant->share.weight = settings->weight / pow(class_advantage, settings->class);
    tenant->job_share.weight = settings->weight;
}

struct quota *tenant_lock_quota(struct tenant *tenant)
{
    pthread_mutex_lock(&tenant->lock);
    quota_advance(&tenant->quota, &tenant->settings->limits, clock_unix_s());
    return &tenant->quota;
}

bool tenant_may_use(const struct tenant *tenant, struct slice model)
{
    if (!tenant || !tenant->settings->has_model_list)
        return true;
    for (struct slice rest = buffer_slice(&tenant->settings->models); rest.length > 0;) {
        if (slice_equal(buffer_next_slice(&rest), model))
            return true;
    }
    return false;
}

const char *tenant_class_name(enum tenant_class class)
{
    static const char *const names[] = {"interactive", "standard", "background"};
    return names[class - CLASS_INTERACTIVE];
}
