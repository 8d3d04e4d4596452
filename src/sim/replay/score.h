/* What a replay is judged by. */
#pragma once

#include "sim/replay/trace.h"

struct objective {
    double ttft_s;
    double tpot_s;
    double share; /* Of requests, that must meet both. */
};

/* What became of one request. */
struct request_result {
    double ttft_s;
    double tpot_s; /* The mean over its later tokens; zero if it had none. */
    double held_s;
    uint32_t cached_tokens;
    uint32_t engine;
    bool served; /* Else it could never fit in a cache, and the rest is not set. */
};

struct spread {
    double mean, p50, p90, p99, max;
};

/* Sorts the values. All zeros if there are none. */
struct spread spread_of(double *values, size_t count);

struct score {
    double speed;
    double hit_rate; /* The share of prompt tokens that engines had cached. */
    struct spread ttft_s;
    struct spread tpot_s;
    double within_objective; /* These three are shares of all requests. */
    double within_ttft;
    double within_tpot;
    double load_skew; /* The tokens that the busiest engine computed, over the mean. */
    double held_share;
    double held_max_s;
    size_t refused;
};

/* Leaves `speed` alone. False means out of memory. */
bool score_results(struct score *score, const struct trace *trace,
                   const struct request_result *results, size_t engines,
                   const struct objective *objective);

/*
 * The hit rate of one cache that serves every request at once. Like a policy's, it leaves out
 * requests that an engine of `engine_tokens` would refuse. False means out of memory.
 */
bool score_one_cache(const struct trace *trace, uint64_t cache_tokens, uint32_t engine_tokens,
                     double *hit_rate);
