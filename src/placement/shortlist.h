/*
 * In a large fleet, weighing every engine would cost more than carrying the request. The shortlist
 * has those likely to hold the prompt, and a random few, of which one will be about as idle as any.
 */
#pragma once

#include "fleet/view.h"

enum {
    SHORTLIST_MAX = 52,
    RECENT_ROWS = 4096,
    RECENT_WAYS = 16,
};

/* Where prompts that branch at some block have gone lately: a tag and a slot in each entry. */
struct recent_targets {
    _Atomic uint32_t entries[RECENT_ROWS][RECENT_WAYS];
};

struct shortlist {
    struct pool pool;
    uint64_t branch_hash; /* Zero if the prompt is all new. */
    uint32_t latest_slot;
    struct target *targets[SHORTLIST_MAX];
};

struct placer;
struct placement_request;

/* False means that the whole pool has to be weighed. */
bool shortlist_draw(struct shortlist *shortlist, struct placer *placer,
                    const struct placement_request *request);

void shortlist_remember(const struct shortlist *shortlist, struct placer *placer,
                        const struct target *chosen);
