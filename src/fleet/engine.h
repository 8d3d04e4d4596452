/*
 * An engine is a server at a URL. A target is what a request is placed on: one KV cache with its
 * own load. Any thread may read either while it holds a reference to the engine.
 */
#pragma once

#include "base/engine_make.h"
#include "base/hash.h"
#include "base/list.h"
#include "base/url.h"
#include "fleet/capacity.h"
#include "fleet/feed_state.h"
#include "fleet/model.h"

enum {
    TARGETS_MAX = 8192,
    RANKS_MAX = 128,
    TIMED_REPLIES_MAX = 64,
    ADAPTERS_MAX = 64, /* That are counted as in use on one target. */
    NO_RANK = -1
};

/* Requests placed in this window of time and in the one before. */
struct rate {
    int64_t window;
    uint32_t current;
    uint32_t previous;
};

/* Of recent values. */
struct mean {
    double sum;
    double weight;
    double observed_s;
};

/* A running geometric mean. All zeros is one without evidence. */
struct estimate {
    double value;
    double logarithm;
    double evidence; /* In samples. */
};

/* A target's speed. */
struct pace {
    struct estimate token_s; /* To prefill a token. */
    struct estimate step_s;  /* Between a reply's tokens, while nothing is being prefilled. */
    struct estimate stall_s; /* The same, during a prefill. */

    bool has_timed_streams;
    double sample_tokens; /* Prefill that is not yet enough to count. */
    double sample_s;
    uint64_t sampled_at; /* In leases granted. */
};

/* How many requests a target can have before more would only queue. See placement/window.h. */
struct request_window {
    double requests;      /* Zero until a limit has been learnt. */
    double good_company;  /* The usual number in flight, for requests that ended in time. */
    double least_token_s; /* The best time for each output token of a reply that is not streamed. */
    uint32_t silent_streams; /* Streams that have no first token yet. */
    double starts;           /* Recent first tokens, as they weighed at `started_s`. */
    double started_s;
};

/* This router's own work on a target. Changed only under the placement lock. */
struct load {
    _Atomic uint32_t in_flight;
    _Atomic uint32_t prefilling;
    uint64_t backlog_tokens; /* Uncached tokens of requests that have no first token yet. */
    uint64_t context_tokens; /* Prompt tokens of everything in flight. */
    uint64_t last_used;
    double failures; /* Recent ones, as they weighed at `failed_s`. */
    double failed_s;
    struct rate rate;
    struct mean latency_s;
    struct mean decoding_s;
    struct mean token_gap_s;
    struct list prefills; /* Leases that have no first token yet, oldest first. */

    /* Those of them that are taken not to have been prefilled yet, and when the first began. */
    struct list backlog;
    _Atomic uint32_t backlogged;
    double serving_since_s;  /* With no backlog, when the last of it ended. */
    double streak_tokens;    /* Prefilled by then, less what breaks have made up for. */
    uint64_t granted_tokens; /* All that has ever joined the backlog. */
    struct request_window window;
    struct pace pace;
    double token_s; /* The speed of prefill that placement last took it to have. */

    /* Only with an objective: who is held for it, and its latest streamed replies, oldest first. */
    struct list holds;
    uint32_t reply_count;
    const struct lease *replies[TIMED_REPLIES_MAX];

    uint32_t adapter_count;
    struct adapter_use {
        uint64_t name_hash;
        uint32_t requests;
    } adapters[ADAPTERS_MAX];
};

/* The other replicas' work on a target, together. Changed only under the placement lock. */
struct peer_load {
    _Atomic uint32_t in_flight;
    uint32_t prefilling;
    _Atomic uint64_t backlog_tokens;
    uint64_t context_tokens;
    uint64_t prefill_stamp; /* In the history, of the oldest that has no first token yet. */
    double cleared_s;       /* When their backlog last fell to nothing. */
};

/* Work that the engine's metrics showed and that is neither ours nor another replica's. */
struct foreign_load {
    _Atomic uint32_t running;
    _Atomic uint32_t waiting;
    _Atomic double sampled_s;
    _Atomic double expires_s;
};

/* What an engine's metrics say of it as a whole, kept only to be shown. */
enum figure {
    FIGURE_WAITING,
    FIGURE_SWAPPED,
    FIGURE_CACHE_USAGE,
    FIGURE_CACHE_HITS,
    FIGURE_CACHE_QUERIES,
    FIGURE_HIT_RATE,
    FIGURE_COUNT,
};

struct target {
    struct engine *engine;
    int rank;   /* As the engine's metrics number it, or NO_RANK if the engine is left to choose. */
    char *name; /* The URL, and @rank if it has one. */
    _Atomic bool retired;
    uint32_t slot; /* Below TARGETS_MAX; reused after the engine has gone. */

    /* Names the running process. Never reused, so a change voids all earlier cache credit. */
    _Atomic uint64_t identity;

    /* History stamped before this is void, since another replica saw the process end. */
    _Atomic uint64_t restart_stamp;

    uint64_t joined;
    struct rings *_Atomic rings;    /* Made when a policy first needs them. */
    _Atomic bool compares_counters; /* Only its metrics, and no reply, tell of its hits. */
    _Atomic uint32_t block_tokens;  /* Zero if unknown. */
    struct load load;
    struct peer_load peers;
    _Atomic uint32_t unseen_tokens; /* A charge for what they may be placing just now. */
    struct foreign_load foreign;
    struct feed_state feed;
    struct connector_state *connector; /* See fleet/connector_state.h. */
    struct capacity capacity;
};

/* What the fleet knows of one of an engine's models. Under the fleet's lock. */
struct card {
    struct model *model;
    bool suspended; /* Requests for it fail, though the engine is up. */
    char *json;     /* The engine's own description, or NULL. */
};

enum breaker_state {
    BREAKER_CLOSED,
    BREAKER_OPEN,
    BREAKER_HALF_OPEN,
};

/* The kinds of fault that a breaker tells apart, since each needs a different trial. */
enum fault {
    FAULT_ERROR,
    FAULT_REFUSAL,
    FAULT_STALL,
    FAULT_BROKEN_REPLY,
};

/* Changed only under the placement lock. */
struct breaker {
    _Atomic enum breaker_state state;
    _Atomic double next_trial_s;
    int64_t streak;   /* Of faults while closed, and of good trials while half open. */
    enum fault fault; /* The latest. */
};

/* An engine's recent record, as placement/judge.c keeps it under the placement lock. */
struct track_record {
    double attempts; /* In these two counts, recent attempts weigh most. */
    double failures;
    double doubt;     /* The evidence that the engine fails more often than its peers. */
    double doubted_s; /* When that evidence began to gather. */

    _Atomic double output_s; /* When any reply last made progress. Set without the lock too. */
    _Atomic double served_s; /* When a reply last began or ended well. */
    double finished_s;       /* When a reply last ended well. */
    double failed_s;
    double fault_s;
    double warned_s;

    /* Errors, losses and stalls since the last success, and about when the latest came. */
    _Atomic uint32_t breakdowns;
    _Atomic double broken_s;
    _Atomic double alive_s; /* When the latest good probe was sent. Set without the lock. */

    _Atomic uint32_t risky_requests; /* Those in flight that may have brought down a peer. */
};

/* A dying process drops its connections one by one, and may answer a probe for this long. */
#define ENGINE_DYING_S 0.25

/* Whether the engine has broken down, and neither a reply nor a probe has gone well since. */
static inline bool record_may_be_dying(const struct track_record *record)
{
    return record->breakdowns > 0 && record->alive_s < record->broken_s + ENGINE_DYING_S;
}

/* An engine stays for as long as any source names it. */
enum engine_source {
    SOURCE_OPTIONS,
    SOURCE_MANAGEMENT,
    SOURCE_REGISTRATION,
    SOURCE_KUBERNETES,
    SOURCE_NAMES,
};

/* What an engine goes by in production-stack's routes. Under the fleet's lock. */
struct engine_naming {
    char name[512]; /* Of its pod or Service, or else its URL. */
    char id[37];
    int64_t created_unix_s;
};

struct engine {
    struct url url;
    _Atomic size_t references;
    struct fleet *fleet;
    struct engine_naming naming;

    /* These three are only for the control loop. */
    unsigned sources;             /* A bit for each engine_source that names the engine. */
    uint64_t process_fingerprint; /* Of the process that discovery last saw at the URL, or zero. */
    struct watch *watch;          /* The monitor's, or NULL. */

    _Atomic double renewed_s; /* When its identity last changed, or zero. */
    double started_unix_s;    /* As its metrics say, or zero. Only for the control loop. */

    _Atomic bool healthy; /* The probes' verdict. */

    /* The statuses of its last probe and its last model listing. Only for the control loop. */
    int probe_status;
    int listing_status;

    _Atomic bool drained;    /* By an operator. */
    _Atomic double vacate_s; /* When its streams are to move to other engines, or zero. */
    _Atomic bool asleep;
    _Atomic uint64_t sleep_settings; /* How often engine_set_asleep has been called. */
    _Atomic uint32_t sleep_calls;    /* Open calls to its /sleep, which would abort new requests. */

    /* The last attempt to connect failed. Such an engine is used only if there is no other. */
    _Atomic bool unreachable;

    _Atomic double figures[FIGURE_COUNT]; /* Read by engine_figure. */
    _Atomic double figures_expire_s;

    /* Whether the engine's last probe or connection failed, and when such failures began. */
    _Atomic bool is_down;
    _Atomic double down_s;

    /* The engine is unhealthy and its replies make no progress, so streams should leave it. */
    _Atomic bool is_silent;

    /* It is silent and has not stopped listening, so requests without output should leave too. */
    _Atomic bool is_unresponsive;

    struct breaker breaker;
    struct track_record record;
    _Atomic double returned_s; /* When it joined or recovered; zero if it was there at the start. */
    _Atomic double first_healthy_s; /* The same, for its joining alone. */

    _Atomic unsigned cannot_render; /* Bits of the endpoints whose render route it lacks. */
    _Atomic unsigned counts_cached; /* Likewise, those at which it has reported cached tokens. */
    struct engine_feed_state feed;

    bool declared; /* Its models were given, so its own list only supplies their cards. */
    struct card *cards;
    size_t card_count;

    /* The first two come from its cards and the third from its metrics. Zero means unknown. */
    _Atomic uint32_t context_tokens;
    _Atomic uint32_t listed_adapters;
    _Atomic uint32_t adapter_slots;

    /* The adapters that its metrics last showed in use, by the hashes of their names. */
    _Atomic uint32_t scraped_adapter_count;
    _Atomic uint64_t scraped_adapters[ADAPTERS_MAX];

    _Atomic enum engine_make make;    /* As its cards say, or else its metrics. */
    _Atomic bool heeds_priority;      /* It has said that it schedules by priority. */
    _Atomic bool serves_higher_first; /* A higher priority is more urgent, as in SGLang. */

    _Atomic unsigned roles; /* A bit for each role that it may be given. */
    _Atomic uint16_t bootstrap_port;

    /* What is taken from a rank's number to address it: some front ends count from zero. */
    _Atomic int rank_offset;

    bool ranks_registered; /* They announce themselves, so its metrics have no say. */

    /* Only ever added to. The first has no rank, and retires when the others come. */
    struct target *targets[RANKS_MAX + 1];
    _Atomic size_t target_count;
};

static inline struct engine *engine_retain(struct engine *engine)
{
    atomic_fetch_add_explicit(&engine->references, 1, memory_order_relaxed);
    return engine;
}

/* Never zero, and never reused, even for an engine that comes back at the same URL. */
static inline uint64_t engine_id(const struct engine *engine)
{
    return engine->targets[0]->joined;
}

/* The target that holds a data-parallel rank's cache. It changes when ranks become known. */
struct target *engine_target(struct engine *engine, uint32_t rank);

/* Its targets that are not retired; so 1 if its ranks are not addressed. */
uint32_t engine_rank_count(const struct engine *engine);

void engine_release(struct engine *engine);

/* The process behind the URL is not the one that we knew, or has dropped its cache. */
void engine_restarted(struct engine *engine);

/* A sleeping engine takes no requests, and wakes with an empty cache. */
void engine_set_asleep(struct engine *engine, bool asleep);

/* The same, for an answer asked for when `sleep_settings` was as given. A later setting stands. */
void engine_found_asleep(struct engine *engine, bool asleep, uint64_t sleep_settings);

/* NAN if the engine does not give it, or has not lately. */
double engine_figure(const struct engine *engine, enum figure figure, double now_s);

/* Starts an outage at that time, unless one is under way. A good probe ends the outage. */
void engine_found_down(struct engine *engine, double since_s);

void engine_set_roles(struct engine *engine, unsigned roles);
void engine_reached(struct engine *engine);

/* `refused` means that nothing listens there, so whatever answers next is a new process. */
void engine_not_reached(struct engine *engine, bool refused);

uint64_t identity_create(void);
