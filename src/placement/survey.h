/* One placement in progress. Private to this folder. */
#pragma once

#include "placement/placement.h"

/* The three arrays run in parallel. */
struct survey {
    struct target **targets;
    struct history_match *matches;
    struct candidate *candidates;
    struct policy_query query;
    unsigned needs;
    uint64_t branch_hash;
};

/* Fills in what each candidate holds of `key`, and the query's account of the prompt. */
void survey_look_up(struct survey *survey, struct placer *placer,
                    const struct placement_request *request, const struct routing_key *key);

void survey_foreign_load(struct survey *survey, double now_s);

/* Needs the lock. */
void survey_own_load(struct survey *survey, const struct lessor *lessor, double now_s);

/* The stamp before which a target's feed knows better than its history. */
uint64_t feed_supersedes(const struct feed_state *feed, double now_s);
