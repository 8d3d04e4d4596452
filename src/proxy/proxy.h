/* Carries inference requests to engines, and their replies back. */
#pragma once

#include "access/guard.h"
#include "access/validators.h"
#include "api/endpoint.h"
#include "base/random.h"
#include "cache/object_holders.h"
#include "config/options.h"
#include "fleet/fleet.h"
#include "http/pool.h"
#include "http/server.h"
#include "placement/placement.h"
#include "policy/selection.h"
#include "proxy/connectors/connector.h"
#include "proxy/observe/access_log.h"
#include "proxy/observe/journal.h"
#include "proxy/observe/recorder.h"
#include "proxy/providers/providers.h"
#include "proxy/retry_budget.h"
#include "proxy/tokenizer.h"
#include "scheduler/scheduler.h"
#include "tenants/registry.h"

/* What all loops share. */
struct router {
    const struct options *options;
    pthread_rwlock_t settings_lock; /* For helper threads, which a reload cannot pause. */
    struct policy_selection policies;
    const struct connector *connector; /* NULL unless the fleet is split. */
    unsigned needs;                    /* Of every request, besides those of its policies. */
    struct fleet *fleet;
    struct placement *placement;
    struct token_memory *token_memory;
    struct url coordinator;
    struct tracer *tracer; /* NULL unless tracing is on. */
    struct object_holders *object_holders;
    struct management *management; /* For the routes that change the fleet. */
    struct providers *providers;   /* May be NULL. */
    struct batches *batches;       /* NULL without --enable-batch-api. */
    struct recorder *recorder;     /* May be NULL. */

    struct key_set client_keys;
    struct validators *validators; /* May be NULL. */
    struct guard guard;
    struct tenants *tenants;
    struct tenant_listing unused_listing; /* Only in a draft: the next listing, or the last. */

    struct journal journal;
    struct access_log *access_log; /* May be NULL. */
    double started_s;
    double started_unix_s;

    struct budget body_budget;
    struct budget continuation_budget;
    struct retry_budget retry_budget;
    struct scheduler scheduler;
    _Atomic uint64_t hash_seed;     /* Replicas may agree on another at any time. */
    _Atomic uint64_t shared_secret; /* The same, but secret even where that seed is fixed. */
    _Atomic bool draining;          /* The process has been asked to stop. */
};

/* Starts from all zeros, and borrows `options`. Call router_free whatever the result. */
bool router_init(struct router *router, const struct options *options, struct problem *problem);
void router_free(struct router *router);

/* Whether a policy in use does nothing useful unless a feed is opened for it. */
static inline bool router_needs_feed(const struct router *router)
{
    return (router->policies.needs & NEEDS_FEED) && !router->options->lmcache_coordinator;
}

/*
 * For a reload: what follows from the options is read into a draft of all zeros, and exchanged once
 * the router's options have been, while nothing else reads either.
 */
bool router_read_settings(struct router *router, const struct options *options,
                          struct problem *problem);
void router_exchange_settings(struct router *router, struct router *draft);
void router_free_settings(struct router *router);

/* One loop's part. */
struct proxy {
    struct router *router;
    struct loop *loop;
    struct http_pool pool;
    struct tokenizer tokenizer;
    struct placer placer;
    struct journal_shard shard;
    struct random random;

    /* Space for one request at a time: the head of its reply, and why it is failing. */
    struct buffer headers;
    char message[1024];

    struct list requests;
    struct list silent; /* Streams that wait for output, in the order of their next heartbeats. */
    struct alarm *heartbeat;
    struct alarm *vacating; /* For the next deadline of an engine that has streams. */

    struct fleet_listener listener;
    struct task fleet_change;
    _Atomic bool has_fleet_change;
};

void proxy_init(struct proxy *proxy, struct router *router, struct loop *loop);

/* Call once the loop's server has stopped, which ends every request. */
void proxy_stop(struct proxy *proxy);

/* Only after the loop has ended, since a request on a helper thread outlives proxy_stop. */
void proxy_free(struct proxy *proxy);

/*
 * Takes the exchange over, and always ends it. A dry run answers with where the request would go,
 * and sends and changes nothing.
 */
void proxy_serve(struct proxy *proxy, struct http_exchange *exchange,
                 const struct endpoint *endpoint, bool is_dry_run);

/* Moves the requests and streams that wait in vain on an engine which has been found unresponsive.
 */
void proxy_move_stalled_requests(struct proxy *proxy);

/* Moves the streams of engines whose deadline has come, and watches for later deadlines. */
void proxy_vacate_engines(struct proxy *proxy);
