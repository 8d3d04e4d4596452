/* What to ask Kubernetes for, from the options of either upstream. */
#pragma once

#include "base/json.h"
#include "discovery/discovery.h"

enum {
    KUBE_NAMESPACE_BYTES_MAX = 63,
    KUBE_NAME_BYTES_MAX = 253,
};

struct kube_query {
    enum discovered kind;                         /* Pods or Services. */
    char namespace[KUBE_NAMESPACE_BYTES_MAX + 1]; /* Empty means all. */
    struct buffer selector;                       /* For the server, in kubectl's syntax. */
    uint16_t port;
};

bool kube_is_wanted(const struct options *options);

/* Start from all zeros, and free `selector` whatever the result. */
bool kube_query_read(struct kube_query *query, const struct options *options,
                     struct problem *problem);

/* Logs the selectors that were given and play no part. */
void kube_query_warn(const struct options *options);

/* The roles that these labels give an engine. False means that they are not an engine's. */
bool kube_read_roles(const struct options *options, struct json labels, unsigned *roles);

/* Whether it is made of lower-case letters, digits, dots and dashes, as the names we read are. */
bool kube_is_name(struct slice text, size_t length_max);
