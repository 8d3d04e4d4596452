/*
 * Which target each session is on, and how many each target has. A session has one seat for each
 * model and role that it uses. Only under the placement lock.
 */
#pragma once

#include "fleet/engine.h"

enum {
    SEATS_MAX = 1 << 18 /* A further one takes the place of the one that has been idle longest. */
};

struct seat_key {
    uint64_t id_hash;
    const struct model *model; /* Compared, and never followed. */
    enum role role;
};

struct sessions;

/* Its memory is touched only as it fills. NULL means out of memory. */
struct sessions *sessions_create(void);
void sessions_destroy(struct sessions *sessions); /* Accepts NULL. */

/* The `joined` of the seat's target, which may have gone since; or zero if there is no seat. */
uint64_t sessions_find(const struct sessions *sessions, const struct seat_key *key);

uint32_t sessions_count(const struct sessions *sessions, const struct target *target);

/* Makes, moves or renews the seat. */
void sessions_seat(struct sessions *sessions, const struct seat_key *key,
                   const struct target *target, double now_s);

/* These end all of one session's seats, and all that were last used before a time. */
void sessions_finish(struct sessions *sessions, uint64_t id_hash);
void sessions_expire(struct sessions *sessions, double before_s);
