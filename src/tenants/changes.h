/* The tenants whose quotas are due to be compared with the shared store's; see replicas/quotas.c.
 */
#pragma once

#include "base/loop.h"
#include "tenants/tenant.h"

struct changes {
    _Atomic bool is_heard; /* There is a store, and it is not known to be gone. */

    /* Set before that first becomes true. The task runs when the first tenant is added. */
    struct loop *loop;
    struct task wakeup;
    void *listener;
    _Atomic bool is_posted; /* The task clears it. */

    pthread_mutex_t lock;
    struct list tenants;            /* Holds a reference to each. */
    _Atomic double waiting_since_s; /* For the store's next answer. Zero if none is due. */
};

void changes_init(struct changes *changes);

/* Any thread. */
void changes_add(struct changes *changes, struct tenant *tenant);

/* Whether the store has been silent for so long that no request should wait for it. */
bool changes_are_stalled(const struct changes *changes);

/* Takes up to `most` references. Once it has taken none, the next addition posts the task. */
size_t changes_take(struct changes *changes, struct tenant **taken, size_t most);
