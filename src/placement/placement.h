/*
 * The one path by which a request gets a target:
 *
 *     filter -> look up -> [ read load -> ask the policy -> reserve ] -> record
 *
 * Only the part in brackets holds the lock, and it holds it so that a burst cannot herd.
 */
#pragma once

#include "base/buffer.h"
#include "cache/history.h"
#include "cache/holdings.h"
#include "fleet/view.h"
#include "placement/lease.h"
#include "policy/policy.h"

/* Shared by all threads. */
struct placement {
    struct history *history;
    struct holdings *holdings;
    struct lessor lessor;
};

/* NULL means out of memory. */
struct placement *placement_create(size_t history_bytes);
void placement_destroy(struct placement *placement); /* Accepts NULL. */

/* One thread's working space. Starts as all zeros but for `placement`. */
struct placer {
    struct placement *placement;
    struct buffer space;
};

void placer_free(struct placer *placer);

struct placement_request {
    const struct pool *pool;
    const struct policy *policy;
    const struct routing_key *key;
    bool streamed;
    double now_s;

    /* Engines that have failed this request, which makes it a retry. Compared, never followed. */
    const struct engine *const *failed;
    size_t failed_count;
};

enum placement_result {
    PLACEMENT_MADE,
    PLACEMENT_NO_CANDIDATE,
    PLACEMENT_NO_MEMORY,
};

enum placement_result place(struct placer *placer, const struct placement_request *request,
                            struct lease *lease);
