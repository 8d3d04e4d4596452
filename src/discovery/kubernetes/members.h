/* The objects that serve, and the engines that they stand for. */
#pragma once

#include "discovery/kubernetes/object.h"

enum {
    KUBE_MEMBER_BUCKETS = 1024,
    KUBE_MEMBERS_MAX = 4 * TARGETS_MAX, /* Most of a namespace's Endpoints are not engines'. */
};

/* What one resource last said under a member's name. */
struct kube_sighting {
    struct kube_object object;
    uint64_t round; /* The list in or after which it was seen. */
};

struct kube_member {
    struct list link;
    uint64_t key;
    struct kube_sighting own; /* The Pod or Service. */
    struct kube_sighting endpoints;
    struct engine *engine; /* With a reference. NULL while it is not in the fleet. */

    /* These belong to the sleep labels. */
    bool was_asleep;
    double label_due_s;
};

struct kube_members {
    const struct control *control;
    const struct kube_query *query;
    bool is_abroad; /* We run in another namespace, so a Service's short name will not resolve. */
    char own_pod[KUBE_NAME_BYTES_MAX + 1];

    struct list buckets[KUBE_MEMBER_BUCKETS];
    size_t count;
    uint64_t rounds[DISCOVERED_COUNT];
    bool is_listed[DISCOVERED_COUNT];
    bool has_warned;
};

/* `own_namespace` is NULL outside a cluster. */
void kube_members_init(struct kube_members *members, const struct control *control,
                       const struct kube_query *query, const char *own_namespace);

/* The engines stay in the fleet, for the requests of a drain or for the next start to take over. */
void kube_members_free(struct kube_members *members);

void kube_members_see(struct kube_members *members, enum discovered kind,
                      const struct kube_object *object);

/* Whatever of this kind is not seen between these two calls has gone. A list may be abandoned. */
void kube_members_begin_list(struct kube_members *members, enum discovered kind);
void kube_members_end_list(struct kube_members *members, enum discovered kind);
