#include "tenants/changes.h"

#include "base/clock.h"

static const double patience_s = 0.25;

void changes_init(struct changes *changes)
{
    pthread_mutex_init(&changes->lock, NULL);
    list_init(&changes->tenants);
}

void changes_add(struct changes *changes, struct tenant *tenant)
{
    pthread_mutex_lock(&changes->lock);
    if (list_is_empty(&tenant->change))
        list_append(&changes->tenants, &tenant_retain(tenant)->change);
    if (changes->waiting_since_s == 0) {
        changes->waiting_since_s = clock_now_s();
        if (!atomic_exchange(&changes->is_posted, true))
            loop_post(changes->loop, &changes->wakeup);
    }
    pthread_mutex_unlock(&changes->lock);
}

bool changes_are_stalled(const struct changes *changes)
{
    double since_s = changes->waiting_since_s;
    return since_s > 0 && clock_now_s() - since_s > patience_s;
}

size_t changes_take(struct changes *changes, struct tenant **taken, size_t most)
{
    size_t count = 0;
    pthread_mutex_lock(&changes->lock);
    for (; count < most && !list_is_empty(&changes->tenants); count++) {
        taken[count] = CONTAINER_OF(changes->tenants.next, struct tenant, change);
        list_remove(&taken[count]->change);
    }
    changes->waiting_since_s = count > 0 ? clock_now_s() : 0;
    pthread_mutex_unlock(&changes->lock);
    return count;
}
