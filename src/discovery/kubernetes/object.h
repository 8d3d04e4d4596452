/* What matters to us in a Pod, a Service or its Endpoints. */
#pragma once

#include "discovery/kubernetes/query.h"

struct kube_object {
    /* These two hold only what kube_is_name allows. */
    char namespace[KUBE_NAMESPACE_BYTES_MAX + 1];
    char name[KUBE_NAME_BYTES_MAX + 1];

    bool serves;      /* The object is an engine's, is ready, and is not terminating. */
    uint64_t version; /* Changes whenever anything in the object does. */
    uint64_t process; /* Changes when other processes come to stand behind it. */

    char address[48]; /* A pod's, ready for a URL. */
    unsigned roles;
    uint16_t bootstrap_port;
    bool labelled_asleep;

    bool is_terminating;
    double grace_s; /* How long a terminating pod is given before it is killed. */
};

/* False means that it has no usable name. */
bool kube_object_read(struct json json, enum discovered kind, const struct options *options,
                      struct kube_object *object);
