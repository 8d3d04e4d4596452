#include "sim/engine.h"

#include "base/invariant.h"

#include <inttypes.h>
#include <stdlib.h>

const struct sim_settings sim_default_settings = {
    .step_tokens_max = 2048,
    .running_max = 256,
    .block_tokens = 512,
    .cache_tokens = 1000000,
    .step_s = 0.012,
    .prefill_tokens_per_s = 12000,
    .offload_token_s = 5e-6, /* 128 KiB at 25 GB/s. */
    .context_token_s = 30e-9,
    .transfer_token_s = 2.5e-6, /* 128 KiB at 400 Gbit/s. */
};

struct sim_engine {
    struct sim_settings settings;
    sim_token_made *made;
    struct block_cache *cache;
    struct block_cache *offload; /* NULL if there is no slower tier. */
    uint32_t cache_blocks;
    struct sim_stats stats;

    /* Both in order of arrival. So is prefill, which puts decoding jobs before all others. */
    struct list waiting;
    struct list running;
};

/* The work of one step. */
struct batch {
    uint32_t room_tokens;
    double prefill_tokens; /* Weighted by their positions. */
    uint64_t loaded_tokens;
    uint64_t context_tokens;
    uint64_t transfer_tokens;
};

struct sim_engine *sim_engine_create(const struct sim_settings *settings, sim_token_made *made)
{
    struct sim_engine *engine = malloc(sizeof *engine);
    if (!engine)
        return NULL;
    *engine = (struct sim_engine){
        .settings = *settings,
        .made = made,
        .cache_blocks = settings->cache_tokens / settings->block_tokens,
    };
    list_init(&engine->waiting);
    list_init(&engine->running);

    engine->cache = block_cache_create(engine->cache_blocks);
    uint32_t offload_blocks = settings->offload_tokens / settings->block_tokens;
    if (offload_blocks > 0)
        engine->offload = block_cache_create(offload_blocks);
    if (!engine->cache || (offload_blocks > 0 && !engine->offload)) {
        sim_engine_destroy(engine);
        return NULL;
    }
    return engine;
}

void sim_engine_destroy(struct sim_engine *engine)
{
    if (!engine)
        return;
    block_cache_destroy(engine->cache);
    block_cache_destroy(engine->offload);
    free(engine);
}

static uint64_t blocks_for(const struct sim_engine *engine, uint64_t tokens)
{
    return (tokens + engine->settings.block_tokens - 1) / engine->settings.block_tokens;
}

bool sim_engine_submit(struct sim_engine *engine, struct sim_job *job, struct problem *problem)
{
    INVARIANT(job->prompt_tokens > 0 && job->output_tokens > 0);
    INVARIANT(job->hash_count <= blocks_for(engine, job->prompt_tokens));

    uint64_t blocks = blocks_for(engine, (uint64_t)job->prompt_tokens + job->output_tokens);
    if (blocks > engine->cache_blocks)
        return problem_set(problem,
                           "%" PRIu32 " prompt tokens and %" PRIu32 " output tokens can never fit "
                           "in a KV cache of %" PRIu32 " tokens",
                           job->prompt_tokens, job->output_tokens,
                           engine->cache_blocks * engine->settings.block_tokens);

    job->claim = (struct block_claim){job->hashes, job->hash_count, (uint32_t)blocks};
    list_append(&engine->waiting, &job->link);
    engine->stats.waiting++;
    return true;
}

static void let_go(struct sim_engine *engine, struct sim_job *job)
{
    list_remove(&job->link);
    if (job->is_running) {
        block_cache_release(engine->cache, &job->claim);
        engine->stats.running--;
    } else {
        engine->stats.waiting--;
    }
}

void sim_engine_cancel(struct sim_engine *engine, struct sim_job *job)
{
    INVARIANT(!list_is_empty(&job->link));
    let_go(engine, job);
}

static bool start(struct sim_engine *engine, struct sim_job *job, struct batch *batch)
{
    if (engine->stats.running == engine->settings.running_max ||
        !block_cache_claim(engine->cache, &job->claim))
        return false;

    uint32_t blocks = job->claim.pinned;
    if (engine->offload)
        blocks = MAX(blocks, block_cache_match(engine->offload, job->hashes, job->hash_count));
    batch->loaded_tokens += (uint64_t)(blocks - job->claim.pinned) * engine->settings.block_tokens;

    /* The first output token comes of computing the prompt's last, so that one is never a hit. */
    job->cached_tokens = MIN(blocks * engine->settings.block_tokens, job->prompt_tokens - 1);
    job->prefilled_tokens =
        job->is_prefilled_elsewhere ? job->prompt_tokens - 1 : job->cached_tokens;
    job->is_running = true;
    list_remove(&job->link);
    list_append(&engine->running, &job->link);

    engine->stats.waiting--;
    engine->stats.running++;
    engine->stats.prompt_tokens += job->prompt_tokens;
    engine->stats.cached_tokens += job->cached_tokens;
    return true;
}

/* As in vLLM, a chunk is cached once it is scheduled, so later jobs of the same step share it. */
static void publish_chunk(struct sim_engine *engine, struct sim_job *job)
{
    uint32_t tokens = job->prefilled_tokens + job->step_tokens;
    uint32_t filled = MIN(tokens / engine->settings.block_tokens, job->hash_count);
    block_cache_publish(engine->cache, &job->claim,
                        tokens == job->prompt_tokens ? job->hash_count : filled);
}

static void add_to_batch(struct sim_engine *engine, struct batch *batch, struct sim_job *job)
{
    if (job->generated_tokens > 0) {
        job->step_tokens = 1;
        batch->context_tokens += job->prompt_tokens + job->generated_tokens;
    } else {
        job->step_tokens = MIN(job->prompt_tokens - job->prefilled_tokens, batch->room_tokens);
        double position = job->prefilled_tokens + job->step_tokens / 2.0;
        batch->prefill_tokens +=
            job->step_tokens * (1 + engine->settings.prefill_length_weight * position);
        publish_chunk(engine, job);
    }
    batch->room_tokens -= job->step_tokens;
}

bool sim_engine_begin_step(struct sim_engine *engine, double *duration_s)
{
    const struct sim_settings *settings = &engine->settings;
    struct batch batch = {.room_tokens = settings->step_tokens_max};

    /* Each had a token or more of the last step, so there is room for them all. */
    LIST_EACH (link, &engine->running)
        add_to_batch(engine, &batch, CONTAINER_OF(link, struct sim_job, link));

    /* Nothing overtakes a job that is waiting for room, or a large one would starve. */
    LIST_EACH (link, &engine->waiting) {
        struct sim_job *job = CONTAINER_OF(link, struct sim_job, link);
        if (batch.room_tokens == 0 || !start(engine, job, &batch))
            break;
        add_to_batch(engine, &batch, job);

        /* A real engine pulls beside its steps; with no clock here, the pull lengthens one. */
        batch.transfer_tokens += job->prefilled_tokens - job->cached_tokens;
    }

    *duration_s = settings->step_s + batch.prefill_tokens / settings->prefill_tokens_per_s +
                  (double)batch.context_tokens * settings->context_token_s +
                  (double)batch.loaded_tokens * settings->offload_token_s +
                  (double)batch.transfer_tokens * settings->transfer_token_s;
    return engine->stats.running > 0;
}

/* Says whether the prompt is now whole. */
static bool prefill(struct sim_engine *engine, struct sim_job *job)
{
    job->prefilled_tokens += job->step_tokens;
    bool whole = job->prefilled_tokens == job->prompt_tokens;
    if (whole && engine->offload)
        block_cache_use(engine->offload, job->hashes, job->hash_count);
    return whole;
}

void sim_engine_end_step(struct sim_engine *engine)
{
    LIST_EACH (link, &engine->running) {
        struct sim_job *job = CONTAINER_OF(link, struct sim_job, link);
        if (job->generated_tokens == 0 && !prefill(engine, job))
            continue;

        engine->stats.generated_tokens++;
        bool last = ++job->generated_tokens == job->output_tokens;
        if (last)
            let_go(engine, job);
        engine->made(job, last);
    }
}

struct sim_stats sim_engine_stats(const struct sim_engine *engine)
{
    struct sim_stats stats = engine->stats;
    stats.cache_usage = (double)block_cache_in_use(engine->cache) / engine->cache_blocks;
    return stats;
}

const struct block_cache *sim_engine_cache(const struct sim_engine *engine)
{
    const struct sim_settings *settings = &engine->settings;
    bool is_larger = engine->offload && settings->offload_tokens > settings->cache_tokens;
    return is_larger ? engine->offload : engine->cache;
}
