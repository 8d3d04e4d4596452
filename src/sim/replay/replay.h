/* Plays a trace through the router's own placement to simulated engines, on a virtual clock. */
#pragma once

#include "policy/policy.h"
#include "sim/engine.h"
#include "sim/replay/score.h"

/* All of it is borrowed. */
struct experiment {
    const struct trace *trace;
    const struct sim_settings *engines;
    size_t engine_count;
    bool is_autoscaled; /* The fleet then begins with that count, and never exceeds it. */
    double engine_start_s;
    const struct options *options; /* The router's, with any objective that policies are told. */
    struct objective scored;
    bool has_feed;
    double streamed_share;
    uint64_t seed;
    double token_error; /* The router's count of a prompt's tokens, over the true count. */

    /* There is at least one. Without tenants it has no name, and sends the trace just once. */
    struct sender senders[SENDERS_MAX];
    size_t sender_count;
    bool ignores_tenants;

    size_t sessions; /* Of all senders together. */
    struct window window;
    double patience_s; /* Zero if no client gives up. */
    double impatient_share;
};

static inline bool experiment_has_tenants(const struct experiment *experiment)
{
    return experiment->senders[0].name.length > 0;
}

/* Starts from empty caches. False means out of memory. */
bool replay(const struct experiment *experiment, const struct policy *policy, double speed,
            struct score *score);
