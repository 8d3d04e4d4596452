/* The fit recovers the settings of a simulated engine from that engine's times. */
#include "unit.h"

#include "sim/calibration/calibration.h"

enum {
    LONGEST_TOKENS = 60000,
    EVENTS_MAX = 256
};

static void ignore_token(struct sim_job *job, bool last)
{
    (void)job;
    (void)last;
}

/* Prefills one prompt, and notes when each step ends. Returns how many times it noted. */
static size_t run_prefill(const struct sim_settings *settings, uint32_t tokens,
                          struct token_time *times)
{
    struct problem problem;
    struct sim_engine *engine = sim_engine_create(settings, ignore_token);
    struct sim_job job = {tokens, 1};
    assert_true(sim_engine_submit(engine, &job, &problem));

    size_t count = 1;
    times[0] = (struct token_time){0, 1};
    for (double step_s; sim_engine_begin_step(engine, &step_s); count++) {
        times[count] = (struct token_time){times[count - 1].time_s + step_s, (uint32_t)count + 1};
        sim_engine_end_step(engine);
    }
    sim_engine_destroy(engine);
    return count;
}

static struct fit fit_to(const struct sim_settings *settings, double overhead_s)
{
    struct token_time times[EVENTS_MAX];
    struct timings timings = {.prefill_count = 9};
    size_t count = 0;
    for (size_t i = 0; i < timings.prefill_count; i++) {
        uint32_t tokens = LONGEST_TOKENS >> (timings.prefill_count - 1 - i);
        count = run_prefill(settings, tokens, times);
        timings.prefills[i] = (struct timing){tokens, overhead_s + times[count - 1].time_s};
    }
    timings.step_tokens =
        LONGEST_TOKENS / calibration_prefill_steps(times, count, settings->step_s);
    for (size_t i = 0; i < 2; i++) {
        double tokens = i == 0 ? 200 : 3 * LONGEST_TOKENS;
        timings.decodes[i] =
            (struct timing){tokens, settings->step_s + tokens * settings->context_token_s};
    }

    struct fit fit = {0};
    assert_true(calibration_fit(&timings, &fit));
    return fit;
}

static void assert_near(double value, double expected)
{
    assert_true(value >= 0.97 * expected && value <= 1.03 * expected);
}

TEST(settings_are_recovered)
{
    static const uint32_t step_tokens[] = {512, 2048, 3000, 8192};
    for (size_t i = 0; i < 2 * COUNT_OF(step_tokens); i++) {
        struct sim_settings settings = sim_default_settings;
        settings.step_tokens_max = step_tokens[i / 2];
        settings.prefill_length_weight = i % 2 ? 1.0 / 40000 : 0;

        struct fit fit = fit_to(&settings, 0.02);
        assert_near(fit.settings.step_tokens_max, settings.step_tokens_max);
        assert_near(fit.settings.prefill_tokens_per_s, settings.prefill_tokens_per_s);
        assert_near(fit.settings.prefill_length_weight, settings.prefill_length_weight);
        assert_near(fit.settings.step_s, settings.step_s);
        assert_near(fit.settings.context_token_s, settings.context_token_s);
    }
}

TEST(a_hiccup_and_bundled_tokens_leave_a_tokens_time_alone)
{
    struct token_time times[60];
    for (uint32_t i = 0; i < COUNT_OF(times); i++)
        times[i] = (struct token_time){0.02 * i + (i >= 30 ? 0.5 : 0), 2 * i};
    assert_near(calibration_token_s(times, COUNT_OF(times)), 0.01);
}

TEST(an_engine_whose_prompts_take_no_time_has_no_fit)
{
    struct timings timings = {
        {{128, 0.05}, {256, 0.05}, {512, 0.04}}, 3, {{200, 0.01}, {1600, 0.01}}, 512};
    assert_false(calibration_fit(&timings, &(struct fit){0}));
}

RUN_TESTS(CASE(settings_are_recovered), CASE(a_hiccup_and_bundled_tokens_leave_a_tokens_time_alone),
          CASE(an_engine_whose_prompts_take_no_time_has_no_fit))
