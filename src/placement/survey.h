/* One placement in progress. Private to this folder. */
#pragma once

#include "placement/placement.h"

/* The arrays run in parallel. */
struct survey {
    struct target **targets;
    struct history_match *matches;
    const char **sources; /* Of what each candidate is taken to hold. */
    struct candidate *candidates;
    struct policy_query query;
    unsigned needs;
    uint64_t branch_hash;
    struct history_hit hit;
    struct last_use last_use; /* Of the hit, if the policy `plans`. */
    bool is_cold;             /* Much of the prompt is cached nowhere, where room is scarce. */
    bool has_cache_room;      /* Then: whether it fits somewhere. */
    bool is_near_limit;       /* The engines prefill for most of the time. */
    bool is_flooding;         /* The request's tenant asks for more than its share. */
    uint32_t routers;         /* This one, and the other replicas that are using the engines. */
    size_t chosen;
    bool keeps_session;    /* That is why the policy chose so. */
    bool ignores_breakers; /* No engine whose breaker admits the request is available. */
};

static inline bool target_has_room(const struct options *options, const struct target *target)
{
    return options->engine_requests_max == 0 ||
           target->load.in_flight < options->engine_requests_max;
}

/* With no objective given, the time that a long prompt takes stands in for one. */
static inline double usual_ttft_s(const struct candidate *candidate)
{
    return 50000 * candidate->token_s;
}

enum exclusion placement_exclusion(const struct placement *placement,
                                   const struct placement_request *request,
                                   const struct target *target);

/* Takes its candidates from `pool`, which is the request's or a part of it. */
enum placement_result survey_filter(struct survey *survey, const struct placement_request *request,
                                    const struct pool *pool);

/* Drops those that lack more than the request allows. False means that none is left. */
bool survey_keep_holders(struct survey *survey, const struct placement_request *request);

/* Fills in what each candidate holds of `key`, and the query's account of the prompt. */
void survey_look_up(struct survey *survey, struct placer *placer,
                    const struct placement_request *request, const struct routing_key *key);

/* After the choice. */
struct reuse survey_reuse(const struct survey *survey, const struct placement *placement,
                          const struct placement_request *request, const struct routing_key *key);
void survey_explain(const struct survey *survey, const struct placement_request *request,
                    const struct lease *lease);

/* These accept NULL. */
void explanation_begin(struct explanation *explanation);
void explanation_exclude(struct explanation *explanation, const struct target *target,
                         enum exclusion exclusion);

void survey_foreign_load(struct survey *survey, double now_s);

/* After that, and only among replicas. */
void survey_unseen_load(struct survey *survey);

/* These need the lock. */
void survey_own_load(struct survey *survey, const struct lease_table *lease_table,
                     const struct placement_request *request);
void survey_adapters(struct survey *survey, uint64_t adapter); /* After the load. */
void survey_windows(struct survey *survey, const struct placement_request *request);
void survey_forecast(struct survey *survey, const struct placement_request *request);

/* How many replies there the request would push past --tpot-objective, if sent after a pause. */
double survey_harm(const struct survey *survey, size_t position, double pause_s, double now_s);

/* After the look-up, for a policy that `plans`. Only the second needs the lock. */
void survey_cache_room(struct survey *survey, struct history *history,
                       const struct placement_request *request);
void survey_note_return(const struct survey *survey, const struct placement_request *request);

/* After the choice, and under the lock. */
void survey_note_demand(const struct survey *survey, const struct placement_request *request);

/* Holds the request, if that is better than going now. It may also change a tenant's choice. */
bool survey_hold(struct survey *survey, const struct placement_request *request);

/* Its last part, for a request that has room: whether a later moment would suit the objectives. */
bool survey_plan(const struct survey *survey, const struct placement_request *request);

/* The requests that are held for a target. Needs the lock. */
struct held_work {
    uint32_t count;
    double ahead_s; /* The prefills of those whose turn is no later than the one given. */
};

struct held_work held_work(const struct load *load, double turn);

/* The stamp before which a target's feed knows better than its history. */
uint64_t feed_supersedes(const struct feed_state *feed, double now_s);
