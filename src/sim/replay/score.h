/* What a replay is judged by. */
#pragma once

#include "sim/replay/senders.h"
#include "sim/replay/trace.h"

struct objective {
    double ttft_s;
    double tpot_s;
    double share; /* Of requests, that must meet both. */
};

enum fate {
    FATE_SERVED,
    FATE_TOO_LONG,  /* It could never fit in a cache. */
    FATE_REFUSED,   /* By the router, for load. */
    FATE_ABANDONED, /* By its client. */
    FATE_COUNT,
};

/* What became of one request. */
struct request_result {
    const struct trace_request *request;
    uint32_t sender;
    enum fate fate;
    double arrived_s;
    double ended_s;
    double held_s;

    /* These are set only if it was served. */
    double ttft_s;
    double tpot_s; /* The mean over its later tokens; zero if it had none. */
    uint32_t cached_tokens;
    uint32_t engine;
};

/*
 * The time that is measured. Rates count the requests that ended in the window, and everything
 * else counts those that arrived in it, however late they ended.
 */
struct window {
    double start_s;
    double end_s; /* Infinite if the trace is replayed to its end. */
};

static inline bool window_holds(struct window window, double time_s)
{
    return time_s >= window.start_s && time_s < window.end_s;
}

/* All that a replay leaves to be scored. */
struct outcomes {
    struct buffer results;         /* Of struct request_result. */
    struct buffer conversations_s; /* Of double: how long each took that ended in the window. */
    struct window window;

    double engine_s; /* In the window, up to `paid_until_s`. */
    double paid_until_s;
    size_t paid_engines;
};

/* From now on this many engines are paid for. */
void outcomes_pay(struct outcomes *outcomes, size_t engines, double now_s);

struct spread {
    double mean, p50, p90, p99, max;
};

/* Sorts the values. All zeros if there are none. */
struct spread spread_of(double *values, size_t count);

struct sender_score {
    size_t requests;
    size_t unserved;
    double within_objective; /* A share of its requests. */
    double requests_per_s;
    double prefill_tokens_per_s;
    double output_tokens_per_s;
};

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
    double engine_hours;
    size_t requests;
    size_t fates[FATE_COUNT];

    double requests_per_s;
    double good_requests_per_s; /* Those within the objective, and their prompts' tokens. */
    double good_tokens_per_s;
    size_t conversations;
    struct spread conversation_s;
    struct sender_score senders[SENDERS_MAX];
};

/* Leaves `speed` alone. False means out of memory. */
bool score_outcomes(struct score *score, const struct outcomes *outcomes, size_t engines,
                    const struct objective *objective);

/*
 * The hit rate of one cache that serves every request at once. Like a policy's, it leaves out
 * requests that an engine of `engine_tokens` would refuse. False means out of memory.
 */
bool score_one_cache(const struct trace *trace, uint64_t cache_tokens, uint32_t engine_tokens,
                     double *hit_rate);
