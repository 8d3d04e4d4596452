/* Finds an instance's engine: by --lmcache-instance, else by an address that no other one has. */
#pragma once

#include "control/control.h"
#include "net/ip_address.h"

struct lmcache_directory;

struct lmcache_directory *lmcache_directory_create(const struct control *control,
                                                   struct problem *problem);
void lmcache_directory_destroy(struct lmcache_directory *directory); /* Accepts NULL. */

/*
 * Catches up with the fleet, and with host names whose addresses are older than `age_max_s`, and
 * says whether anything has changed. It waits for no lookup: a later call takes the answer.
 */
bool lmcache_directory_refresh(struct lmcache_directory *directory, double age_max_s);

/* Borrowed until the next refresh. If it is NULL, `obstacle` says why. */
struct engine *lmcache_directory_find(const struct lmcache_directory *directory,
                                      const char *instance, struct ip_address address,
                                      const char **obstacle);
