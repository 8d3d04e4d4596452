/* Who may use the routes that change the router's state, and who may name a tenant. */
#pragma once

#include "access/keys.h"
#include "config/options.h"
#include "http/server.h"

#include <netinet/in.h>

enum {
    NETWORKS_MAX = 64
};

/* IPv4 is held in its IPv6 form. */
struct networks {
    struct network {
        struct in6_addr address;
        unsigned bits;
    } items[NETWORKS_MAX];
    size_t count;
};

/* Starts as all zeros. */
struct guard {
    struct key_set key;
    struct networks admins;
    struct networks gateways;
};

/* Call guard_free whatever the result. */
bool guard_init(struct guard *guard, const struct options *options, struct problem *problem);
void guard_free(struct guard *guard);

/* Whether the request comes straight from this host, and not through a proxy on it. */
bool guard_is_local(struct http_exchange *exchange);

/* Whether the peer is one from which --tenant-header is believed. */
bool guard_is_gateway(const struct guard *guard, struct http_exchange *exchange);

/* Returns 0, or the status to refuse with. */
int guard_judge(const struct guard *guard, const struct options *options,
                struct http_exchange *exchange, const char **cause);
