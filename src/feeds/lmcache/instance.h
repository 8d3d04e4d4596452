/*
 * One LMCache instance: an engine's process, with a worker for each rank that reports. Every rank
 * stores its own part of a chunk, so a chunk counts only while all of them hold it, in any tier.
 */
#pragma once

#include "feeds/lmcache/message.h"
#include "feeds/lmcache/sync.h"
#include "net/ip_address.h"
#include "placement/placement.h"

enum {
    LMCACHE_WORKERS_MAX = 256, /* In one instance. */
};

struct lmcache_worker {
    struct list link;
    uint64_t rank;
    struct ip_address address;
    char *peer_url; /* Where other workers can fetch its chunks, or NULL. */

    /* Its bit in a chunk's state, or zero if none was left and it is taken to be like the rest. */
    uint32_t column;

    bool registered;     /* We saw it start, rather than finding it at work. */
    bool takes_commands; /* Its heartbeats expect an answer. */
    double heartbeat_s;  /* Zero if it has sent none. */

    struct lmcache_sequence {
        bool known;
        uint64_t next;
    } sequences[LMCACHE_TIER_COUNT];

    struct lmcache_sync sync;
};

struct lmcache_instance {
    struct placement *placement;
    struct block_set *set;
    struct list workers; /* In order of rank. */
    size_t worker_count;
    uint32_t columns; /* The columns of all the instance's workers. */
    bool unreliable;  /* It may hold chunks that we cannot match, and no sync would change that. */

    /* The target that gets the credit, if any, and what that target has been told. */
    struct target *target;
    uint64_t identity;
    int64_t blocks_reported;
    bool was_healthy;

    /* The rest is the registry's. */
    struct engine *engine; /* The one that it claims. Retained. */
    uint64_t registration; /* Higher is later. Zero if we did not see it start. */
    bool takes_ranks;      /* A rank that is new to us belongs to that same start. */
    bool restart_pending;  /* No engine has yet been told of that start. */
    bool superseded;       /* A later instance has its engine. */
    const char *obstacle;  /* Why it has no engine. */
    const char *obstacle_logged;
    double created_s;
    double heard_s;

    char name[];
};

#define WORKER_AT(position) CONTAINER_OF(position, struct lmcache_worker, link)

/* NULL means that there is no room. */
struct lmcache_instance *lmcache_instance_create(struct placement *placement,
                                                 const struct chain_scheme *scheme,
                                                 struct slice name);
void lmcache_instance_destroy(struct lmcache_instance *instance);

/* Gives the credit for its chunks to `target`, which may be NULL, and whose engine is retained. */
void lmcache_instance_bind(struct lmcache_instance *instance, struct target *target);

/* Forgets the chunks if the target's process may have gone. Call before applying any news. */
void lmcache_instance_check(struct lmcache_instance *instance);

/* Tells the target that news has been applied. */
void lmcache_instance_publish(struct lmcache_instance *instance);

/* The address of the lowest rank that has one, since that rank shares the HTTP server's host. */
struct ip_address lmcache_instance_address(const struct lmcache_instance *instance);
bool lmcache_instance_has_heartbeat(const struct lmcache_instance *instance);

struct lmcache_worker *lmcache_worker_find(const struct lmcache_instance *instance, uint64_t rank);

/* A worker that has not just `registered` may hold anything. NULL means that there is no room. */
struct lmcache_worker *lmcache_worker_add(struct lmcache_instance *instance, uint64_t rank,
                                          bool registered);
void lmcache_worker_remove(struct lmcache_instance *instance, struct lmcache_worker *worker);

/* One worker's chunks in one tier. */
struct lmcache_store {
    struct lmcache_instance *instance;
    struct lmcache_worker *worker;
    enum lmcache_tier tier;
};

void lmcache_store_apply(const struct lmcache_store *store, struct lmcache_operation operation);
void lmcache_store_empty(const struct lmcache_store *store);
bool lmcache_store_holds(const struct lmcache_store *store, uint64_t key);
