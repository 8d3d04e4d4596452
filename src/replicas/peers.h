/*
 * The other replicas' leases. Each tells its totals rather than their changes, so a record that is
 * lost or repeated leaves no error behind.
 */
#pragma once

#include "placement/outbox.h"
#include "replicas/open_uses.h"
#include "replicas/record.h"
#include "replicas/target_map.h"

enum {
    PEERS_MAX = 64
};

struct peer;

/* The owner sets the first field, and zeroes the rest. */
struct peers {
    struct target_map *map;
    struct peer *list[PEERS_MAX];
    size_t count;
    struct changes unsettled;
    bool have_lines_changed;
    struct branch branches[BRANCH_SLOTS]; /* Summed over peers, under the placement lock. */
};

void peers_free(struct peers *peers);

/* Finds or adds a replica, which was alive at that time. NULL means that there is no room. */
struct peer *peers_hear(struct peers *peers, uint64_t replica, double heard_s);

size_t peers_count_before(const struct peers *peers, uint64_t replica);

/* The next settling cuts these down to as many as the peer says that it has in flight there. */
struct open_uses *peers_open_uses(struct peers *peers, struct peer *peer,
                                  const struct shared_target *shared);

void peers_take_load(struct peers *peers, struct peer *peer, const struct shared_target *shared,
                     const struct record *record);
void peers_take_branch(struct peers *peers, struct peer *peer, const struct record *record);
void peers_take_line(struct peers *peers, struct peer *peer, const struct record *record);
void peers_take_census(struct peers *peers, struct peer *peer);
void peers_take_farewell(struct peer *peer);

/* Forgets those not heard since `alive_s`, and shows placement all that has changed. */
void peers_settle(struct peers *peers, double alive_s);

/* The last scrape counted a replica that we had not heard of among an engine's other clients. */
void peers_discount_new(struct peers *peers);
