/* The instances that we know, from registration to expiry. */
#pragma once

#include "feeds/lmcache/directory.h"
#include "feeds/lmcache/instance.h"

enum {
    LMCACHE_INSTANCES_MAX = 4096
};

struct lmcache_registry {
    const struct control *control;
    struct chain_scheme scheme;
    bool seeded;
    struct lmcache_directory *directory;

    struct lmcache_instance *instances[LMCACHE_INSTANCES_MAX]; /* In order of name. */
    size_t count;
    uint64_t registrations;
    double sweep_due_s;
};

/* Start from all zeros. Fails on a bad option, and must be freed even then. */
bool lmcache_registry_init(struct lmcache_registry *registry, const struct control *control,
                           struct problem *problem);
void lmcache_registry_free(struct lmcache_registry *registry);

/* Follows the fleet and its engines' identities, and drops workers that have fallen silent. */
void lmcache_registry_tick(struct lmcache_registry *registry);

/*
 * These give the store that a message speaks of, with its instance checked. Its worker is NULL if
 * the sender is unknown or, where it would be added, there is no room.
 */
struct lmcache_store lmcache_registry_find(struct lmcache_registry *registry,
                                           const struct lmcache_message *message);
struct lmcache_store lmcache_registry_find_or_add(struct lmcache_registry *registry,
                                                  const struct lmcache_message *message);
struct lmcache_store lmcache_registry_register(struct lmcache_registry *registry,
                                               const struct lmcache_message *message);
struct lmcache_store lmcache_registry_heartbeat(struct lmcache_registry *registry,
                                                const struct lmcache_message *message);

void lmcache_registry_deregister(struct lmcache_registry *registry,
                                 const struct lmcache_message *message);
