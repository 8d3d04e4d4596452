#include "unit.h"

#include "sim/engine.h"

#include <math.h>

#define HASHES(...)                            \
    .hashes = (const uint64_t[]){__VA_ARGS__}, \
    .hash_count = sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)

static void ignore_token(struct sim_job *job, bool last)
{
    assert_int_equal(last, job->generated_tokens == job->output_tokens);
}

/* Blocks of 10 tokens, and steps of 20. */
static struct sim_engine *small_engine(uint32_t blocks)
{
    struct sim_settings settings = sim_default_settings;
    settings.block_tokens = 10;
    settings.cache_tokens = 10 * blocks;
    settings.step_tokens_max = 20;
    settings.running_max = 3;
    return sim_engine_create(&settings, ignore_token);
}

static void submit(struct sim_engine *engine, struct sim_job *job)
{
    struct problem problem;
    assert_true(sim_engine_submit(engine, job, &problem));
}

static double step(struct sim_engine *engine)
{
    double duration_s;
    assert_true(sim_engine_begin_step(engine, &duration_s));
    sim_engine_end_step(engine);
    return duration_s;
}

static void drain(struct sim_engine *engine)
{
    double duration_s;
    while (sim_engine_begin_step(engine, &duration_s))
        sim_engine_end_step(engine);

    struct sim_stats stats = sim_engine_stats(engine);
    assert_true(stats.running == 0 && stats.waiting == 0 && stats.cache_usage == 0);
}

/* Runs a copy alone, and returns its cached tokens. */
static uint32_t run(struct sim_engine *engine, struct sim_job job)
{
    submit(engine, &job);
    drain(engine);
    return job.cached_tokens;
}

static uint32_t held(const struct sim_engine *engine, const struct sim_job *job)
{
    return block_cache_match(sim_engine_cache(engine), job->hashes, job->hash_count);
}

static void assert_seconds(double actual, double expected)
{
    if (fabs(actual - expected) > 1e-12)
        fail_msg("%.12f s is not %.12f s", actual, expected);
}

TEST(a_step_costs_its_prefill_and_its_context)
{
    struct sim_engine *engine = sim_engine_create(&sim_default_settings, ignore_token);
    struct sim_job first = {3000, 3};
    struct sim_job second = {4000, 1};
    submit(engine, &first);
    submit(engine, &second);

    assert_seconds(step(engine), 0.012 + 2048 / 12000.0);
    assert_int_equal(first.generated_tokens, 0);
    assert_int_equal(sim_engine_stats(engine).waiting, 1);

    assert_seconds(step(engine), 0.012 + 2048 / 12000.0);
    assert_int_equal(first.generated_tokens, 1);
    assert_int_equal(second.prefilled_tokens, 2 * 2048 - 3000);

    assert_seconds(step(engine), 0.012 + 2047 / 12000.0 + 3001 * 30e-9);
    assert_seconds(step(engine), 0.012 + 857 / 12000.0 + 3002 * 30e-9);
    assert_int_equal(sim_engine_stats(engine).running, 0);
    assert_int_equal(sim_engine_stats(engine).generated_tokens, 4);
    sim_engine_destroy(engine);
}

TEST(a_cached_prompt_still_computes_one_token)
{
    struct sim_engine *engine = small_engine(8);
    struct sim_job job = {20, 1, HASHES(1, 2)};
    assert_int_equal(run(engine, job), 0);
    assert_int_equal(run(engine, (struct sim_job){25, 1, HASHES(1, 7)}), 10);

    submit(engine, &job);
    assert_seconds(step(engine), 0.012 + 1 / 12000.0);
    assert_int_equal(job.cached_tokens, 19);
    sim_engine_destroy(engine);
}

TEST(eviction_takes_the_tail_of_the_prompt_used_least_lately)
{
    struct sim_engine *engine = small_engine(6);
    struct sim_job reused = {21, 1, HASHES(1, 2)};
    struct sim_job stale = {31, 1, HASHES(3, 4, 5)};
    run(engine, reused);
    run(engine, stale);
    run(engine, reused);

    run(engine, (struct sim_job){11, 1, HASHES(6)});
    assert_int_equal(held(engine, &stale), 2);
    assert_int_equal(held(engine, &reused), 2);

    run(engine, (struct sim_job){31, 1, HASHES(7, 8, 9)});
    assert_int_equal(held(engine, &stale), 0);
    assert_int_equal(held(engine, &reused), 1);
    sim_engine_destroy(engine);
}

TEST(pinned_blocks_are_shared_and_never_evicted)
{
    struct sim_engine *engine = small_engine(4);
    struct sim_job owner = {20, 10, HASHES(1, 2)};
    struct sim_job sharer = {21, 1, HASHES(1, 2)};
    struct sim_job stranger = {11, 1, HASHES(3)};
    struct sim_job tiny = {1, 1};
    submit(engine, &owner);
    submit(engine, &sharer);
    submit(engine, &stranger);
    submit(engine, &tiny);

    step(engine);
    step(engine);
    assert_int_equal(sharer.cached_tokens, 20);
    assert_int_equal(sharer.generated_tokens, 1);

    /* One block is free: too little for the stranger, which nothing may overtake. */
    step(engine);
    assert_int_equal(sim_engine_stats(engine).waiting, 2);
    assert_int_equal(held(engine, &owner), 2);

    drain(engine);
    assert_int_equal(tiny.generated_tokens, 1);
    sim_engine_destroy(engine);
}

TEST(a_block_is_shared_within_the_step_that_computes_it)
{
    struct sim_engine *engine = small_engine(4);
    struct sim_job twins[] = {{10, 5, HASHES(1)}, {10, 5, HASHES(1)}};
    submit(engine, &twins[0]);
    submit(engine, &twins[1]);
    step(engine);
    assert_int_equal(twins[1].cached_tokens, 9);
    assert_int_equal(block_cache_in_use(sim_engine_cache(engine)), 3);
    drain(engine);
    sim_engine_destroy(engine);
}

TEST(only_so_many_jobs_run)
{
    struct sim_engine *engine = small_engine(8);
    struct sim_job jobs[] = {{1, 2}, {1, 2}, {1, 2}, {1, 2}};
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        submit(engine, &jobs[i]);
    step(engine);
    assert_int_equal(sim_engine_stats(engine).running, 3);
    drain(engine);
    sim_engine_destroy(engine);
}

TEST(a_cancelled_job_leaves_only_what_had_been_scheduled)
{
    struct sim_engine *engine = small_engine(6);
    struct sim_job running = {50, 5, HASHES(1, 2, 3, 4, 5)};
    struct sim_job waiting = {10, 1, HASHES(6)};
    submit(engine, &running);
    submit(engine, &waiting);
    step(engine);

    double duration_s;
    assert_true(sim_engine_begin_step(engine, &duration_s));
    sim_engine_cancel(engine, &running);
    sim_engine_cancel(engine, &waiting);
    sim_engine_end_step(engine);

    drain(engine);
    assert_int_equal(sim_engine_stats(engine).generated_tokens, 0);
    assert_int_equal(held(engine, &running), 4);
    assert_int_equal(held(engine, &waiting), 0);
    sim_engine_destroy(engine);
}

TEST(a_job_that_can_never_fit_is_refused)
{
    struct sim_engine *engine = small_engine(4);
    struct problem problem;
    assert_false(sim_engine_submit(engine, &(struct sim_job){30, 11}, &problem));
    assert_non_null(strstr(problem.message, "never fit in a KV cache of 40 tokens"));
    assert_false(sim_engine_submit(engine, &(struct sim_job){2, UINT32_MAX}, &problem));
    run(engine, (struct sim_job){30, 10});
    sim_engine_destroy(engine);
}

RUN_TESTS(CASE(a_step_costs_its_prefill_and_its_context),
          CASE(a_cached_prompt_still_computes_one_token),
          CASE(eviction_takes_the_tail_of_the_prompt_used_least_lately),
          CASE(pinned_blocks_are_shared_and_never_evicted),
          CASE(a_block_is_shared_within_the_step_that_computes_it), CASE(only_so_many_jobs_run),
          CASE(a_cancelled_job_leaves_only_what_had_been_scheduled),
          CASE(a_job_that_can_never_fit_is_refused))
