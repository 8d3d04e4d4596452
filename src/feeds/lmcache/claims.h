/*
 * An instance claims the engine that the directory finds for it. Of those that claim one engine,
 * the last to register gets it and the others are superseded. If we saw none of them register, we
 * cannot tell which is current, and none gets it until the others have expired.
 */
#pragma once

#include "feeds/lmcache/registry.h"

/* Makes or moves the instance's claim, to match what the directory now says. */
void lmcache_claim(struct lmcache_registry *registry, struct lmcache_instance *instance);

/* Ends its claim, if it has one, and lets a rival have the engine. */
void lmcache_claim_give_up(struct lmcache_registry *registry, struct lmcache_instance *instance);

/* The two halves of that. The first returns the engine, which the caller releases, or NULL. */
struct engine *lmcache_claim_withdraw(struct lmcache_instance *instance);
void lmcache_claims_judge(struct lmcache_registry *registry, struct engine *engine);

/* Whether the engine that it would claim exists, and has no claim on it. */
bool lmcache_claim_is_vacant(const struct lmcache_registry *registry,
                             const struct lmcache_instance *instance);
