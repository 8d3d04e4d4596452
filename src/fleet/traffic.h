/*
 * What placement has learnt of one model's requests, and how many of them are held. The placement
 * lock guards all that is not atomic.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PAUSE_BANDS = 64 /* Three to each doubling, from 4 ms to over two hours. */
};

/* The part of a request that an engine is asked to do. */
enum role {
    ROLE_WHOLE,
    ROLE_PREFILL,
    ROLE_DECODE,
    ROLE_COUNT,
};

static inline const char *role_name(enum role role)
{
    static const char *const names[] = {"whole", "prefill", "decode"};
    return names[role];
}

/* Why a request is held in the router. Requests with the same reason wait in one line. */
enum hold_reason {
    HOLD_NONE,
    HOLD_PLANNED,    /* It has an engine, and goes at the moment that suits the objectives. */
    HOLD_CACHE,      /* Its prompt would evict conversations that are about to return. */
    HOLD_BUSY,       /* No engine could start it soon. */
    HOLD_BACKGROUND, /* It may use only time that nobody else wants. */
    HOLD_REASON_COUNT,
};

static inline const char *hold_reason_name(enum hold_reason reason)
{
    static const char *const names[] = {NULL, "objective", "cache_room", "turn", "idle_time"};
    return names[reason];
}

/* How soon cached tokens are used again. See placement/reuse_pauses.h. */
struct reuse_pauses {
    double ended_tokens;
    double unweighed_tokens; /* Prompts that have come since `keep_s` was worked out. */
    double returned_tokens[PAUSE_BANDS];

    /* The same over the last few requests, and whether hardly any of those came back. */
    double fleet_tokens; /* All the model's caches together. */
    double recent_ended_tokens;
    double recent_returned_tokens;
    _Atomic bool have_returns_stopped;
};

/* How long clients wait before they give up. See placement/patience.h. */
struct patience {
    double limit_s;
    double agreeing; /* How many recent clients gave up after about that long. */
    double seen_s;
};

/* Weighted sums over long prefills, of their mean position and their time for each token. */
struct length_fit {
    double weight;
    double position;
    double token_s;
    double position_squared;
    double product;
};

/* The prefill that each engine has been given lately, as it weighed at `noted_s`. */
struct duty {
    double work_s;
    double noted_s;
};

/* Of the requests in some stretch of time. */
struct demand_sums {
    double arrivals;
    double prompt_tokens;
    double prefill_tokens; /* Weighted by their positions in the prompt. */
    double decoding_s;
    double allowed_s; /* What the objectives allowed for that decoding. */
};

/* The load over a much longer time than those sums, in targets. */
struct load_trend {
    double followed_s;
    double smoothed;
    double twice_smoothed;
};

/* What a model's requests ask of the engines in one role. See placement/demand.h. */
struct demand {
    uint32_t in_flight;
    _Atomic double wanted_until_s; /* A request found no engine shortly before this. */

    /* Since the need was last read. */
    struct demand_sums fresh;
    double first_arrival_s;
    double ended;
    double missed;

    /* These are as they weighed at `read_s`. The last five are sums over time. */
    double read_s;
    struct demand_sums recent;
    double span_s;
    double own_request_s;
    double all_request_s;
    double waiting_request_s;
    double target_s;
    double full_cache_s;

    /* These are zero until the need is first read. */
    double engines;
    struct load_trend trend;
    double usable_share;
    double token_s;
};

struct traffic {
    struct demand demands[ROLE_COUNT];
    struct duty duty;
    struct reuse_pauses pauses;
    struct patience patience;
    struct length_fit length_fit;

    _Atomic double keep_s;        /* A block that has been idle for less is not to be evicted. */
    _Atomic double length_weight; /* What each earlier token of a prompt adds to a token's cost. */

    /* When a request of each kind is next sent although no engine has room for it. */
    double next_cold_s;
    double next_background_s;
    double foreground_s; /* When a request that is not in the background was last sent. */

    /* The scheduler keeps these counts. The second is of requests that only one engine can take. */
    _Atomic uint32_t held[HOLD_REASON_COUNT];
    _Atomic uint32_t held_apart[HOLD_REASON_COUNT];

    /* The length of our line for cache room, as last told. Only the control loop uses this. */
    uint32_t cache_line_told;
    /* The longest such line at any other replica. */
    _Atomic uint32_t peer_cache_line;
};

static inline uint32_t traffic_held(const struct traffic *traffic, enum hold_reason reason)
{
    return traffic->held[reason] + traffic->held_apart[reason];
}
