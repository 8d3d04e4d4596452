/*
 * Which target each session is on, and how many each target has. A session has one binding for each
 * model and role that it uses. Only under the placement lock.
 */
#pragma once

#include "fleet/engine.h"

enum {
    BINDINGS_MAX =
        1 << 18 /* A further one takes the place of the one that has been idle longest. */
};

struct binding_key {
    uint64_t id_hash;
    const struct model *model; /* Compared, and never followed. */
    enum role role;
};

struct sessions;

/* Its memory is touched only as it fills. NULL means out of memory. */
struct sessions *sessions_create(void);
void sessions_destroy(struct sessions *sessions); /* Accepts NULL. */

/* The `joined` of the binding's target, which may have gone since; or zero if there is no binding.
 */
uint64_t sessions_find(const struct sessions *sessions, const struct binding_key *key);

uint32_t sessions_count(const struct sessions *sessions, const struct target *target);

/* Makes, moves or renews the binding. */
void sessions_bind(struct sessions *sessions, const struct binding_key *key,
                   const struct target *target, double now_s);

/* These end all of one session's bindings, and all that were last used before a time. */
void sessions_finish(struct sessions *sessions, uint64_t id_hash);
void sessions_expire(struct sessions *sessions, double before_s);
