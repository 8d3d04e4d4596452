/*
 * Keeps tenants' quotas in the store, one hash for each tenant that has a limit:
 *
 *     PREFIX:quota:NAME   r, t   what is used of a minute's requests and tokens, as of `at`
 *                         d      the tokens used on the day of `at`
 *                         o:ID   a replica's open requests, and when that count lapses
 *
 * It has a link of its own, which opens with the first such tenant's request. So a store that
 * forbids scripts still serves for everything else.
 */
#pragma once

#include "control/control.h"
#include "replicas/address.h"

struct shared_quotas;

/* Borrows `address`. NULL means out of memory. */
struct shared_quotas *shared_quotas_start(const struct control *control,
                                          const struct store_address *address, uint64_t replica);

/* After the last request. Accepts NULL. */
void shared_quotas_stop(struct shared_quotas *quotas);
