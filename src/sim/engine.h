/*
 * A model of an inference engine, with continuous batching, chunked prefill and a prefix cache.
 *
 * It has no clock and does no I/O. The caller begins a step, lets the time that it is told pass on
 * a real or a virtual clock, and ends the step. Jobs may come and go at any moment in between.
 */
#pragma once

#include "base/list.h"
#include "base/problem.h"
#include "sim/block_cache.h"

struct sim_settings {
    uint32_t step_tokens_max; /* One for each decoding job, then chunks of prefill. */
    uint32_t running_max;
    uint32_t block_tokens;
    uint32_t cache_tokens;   /* At least one block. */
    uint32_t offload_tokens; /* A slower tier that keeps a copy of each prompt. May be zero. */

    double step_s; /* What every step takes, however little it carries. */
    double prefill_tokens_per_s;
    double prefill_length_weight; /* What each earlier token adds to a prompt token's cost. */
    double offload_token_s;       /* For each token loaded from the slower tier. */
    double context_token_s;       /* For each token that the decoding jobs attend to. */
    double transfer_token_s;      /* For each token pulled from another engine. */
};

extern const struct sim_settings sim_default_settings;

/* Embedded in whatever waits for it. Set the first group, and leave the rest zero. */
struct sim_job {
    uint32_t prompt_tokens; /* At least one. */
    uint32_t output_tokens; /* At least one. */
    const uint64_t *hashes; /* Of the prompt's blocks, each naming all before it too. Borrowed. */
    uint32_t hash_count;    /* A last, partial block is cached only if it has a hash. */
    bool is_prefilled_elsewhere; /* What is not cached here is pulled instead of computed. */

    /* Progress, for the caller to read. */
    uint32_t cached_tokens;
    uint32_t prefilled_tokens; /* With the cached ones. */
    uint32_t generated_tokens;

    struct list link;
    struct block_claim claim;
    uint32_t step_tokens;
    bool is_running;
};

struct sim_stats {
    uint32_t running;
    uint32_t waiting;
    double cache_usage; /* The share that running jobs hold. */

    /* Totals. Prompts count when their jobs start. */
    uint64_t prompt_tokens;
    uint64_t cached_tokens;
    uint64_t generated_tokens;
};

/* After its `last` token the engine has let go of the job. Must not call into the engine. */
typedef void sim_token_made(struct sim_job *job, bool last);

struct sim_engine;

/* NULL means out of memory. Nothing else here allocates. */
struct sim_engine *sim_engine_create(const struct sim_settings *settings, sim_token_made *made);
void sim_engine_destroy(struct sim_engine *engine); /* Accepts NULL. Abandons any jobs. */

/* Borrows the job until its last token or its cancelling. Refuses one that could never fit. */
bool sim_engine_submit(struct sim_engine *engine, struct sim_job *job, struct problem *problem);

/* What the job has prefilled stays in the cache. A step under way is no shorter for it. */
void sim_engine_cancel(struct sim_engine *engine, struct sim_job *job);

/* False means that there is nothing to do until a job is submitted. */
bool sim_engine_begin_step(struct sim_engine *engine, double *duration_s);
void sim_engine_end_step(struct sim_engine *engine);

struct sim_stats sim_engine_stats(const struct sim_engine *engine);

/* The largest tier. */
const struct block_cache *sim_engine_cache(const struct sim_engine *engine);
