/* Carries inference requests to engines, and their replies back. */
#pragma once

#include "api/endpoint.h"
#include "base/random.h"
#include "config/options.h"
#include "fleet/fleet.h"
#include "http/pool.h"
#include "http/server.h"
#include "placement/placement.h"

/* What all loops share. */
struct router {
    const struct options *options;
    const struct policy *policy;
    struct fleet *fleet;
    struct placement *placement;
    struct budget body_budget;
    uint64_t hash_seed;
};

/* One loop's part. */
struct proxy {
    struct router *router;
    struct loop *loop;
    struct http_pool pool;
    struct placer placer;
    struct random random;
};

void proxy_init(struct proxy *proxy, struct router *router, struct loop *loop);

/* Call once the loop's server has stopped, which ends every request. */
void proxy_stop(struct proxy *proxy);

/* Takes the exchange over, and always ends it. */
void proxy_serve(struct proxy *proxy, struct http_exchange *exchange,
                 const struct endpoint *endpoint);
