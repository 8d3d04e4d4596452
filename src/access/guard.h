/* Who may use the routes that change the router's state. */
#pragma once

#include "access/keys.h"
#include "config/options.h"
#include "http/server.h"

#include <netinet/in.h>

enum {
    NETWORKS_MAX = 64
};

/* Starts as all zeros. IPv4 is held in its IPv6 form. */
struct guard {
    struct key_set key;
    struct network {
        struct in6_addr address;
        unsigned bits;
    } networks[NETWORKS_MAX];
    size_t network_count;
};

/* Call guard_free whatever the result. */
bool guard_init(struct guard *guard, const struct options *options, struct problem *problem);
void guard_free(struct guard *guard);

/* Whether the request comes straight from this host, and not through a proxy on it. */
bool guard_is_local(struct http_exchange *exchange);

/* Returns 0, or the status to refuse with. */
int guard_judge(const struct guard *guard, const struct options *options,
                struct http_exchange *exchange, const char **cause);
