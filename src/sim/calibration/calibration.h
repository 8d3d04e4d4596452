/* Times one idle engine, and finds the settings under which the simulated engine does the same. */
#pragma once

#include "sim/calibration/stopwatch.h"
#include "sim/engine.h"

enum {
    CALIBRATION_LENGTHS_MAX = 12,
    CALIBRATION_PROMPT_TOKENS_MIN = 512,
    CALIBRATION_PROMPT_TOKENS_MAX = 131072,
    CALIBRATION_REPLIES = 3, /* The most that run at once. */
};

struct timing {
    double tokens;
    double time_s;
};

struct timings {
    struct timing prefills[CALIBRATION_LENGTHS_MAX]; /* To the first token, shortest first. */
    size_t prefill_count;
    struct timing decodes[2]; /* Of one step, with a short and a long context. */
    double step_tokens;       /* The most of a prompt that one step carried. */
};

struct fit {
    struct sim_settings settings; /* Only the times, and the tokens in a step. */
    double overhead_s; /* What a request takes outside the steps. The simulator leaves it out. */
};

/* measure.c. False means that the stopwatch has failed. `progress` is given a line at a time. */
bool calibration_measure(struct stopwatch *stopwatch, uint32_t prompt_tokens_max,
                         void (*progress)(const char *what, struct timing timing),
                         struct timings *timings);

/* fit.c */

/* The usual time for each token, over these events of one reply. There are at least two. */
double calibration_token_s(const struct token_time *times, size_t count);

/* In how many steps a prompt was prefilled, from the events of a reply that ran beside it. */
double calibration_prefill_steps(const struct token_time *times, size_t count, double step_s);

/* False means that longer prompts did not take longer. */
bool calibration_fit(const struct timings *timings, struct fit *fit);

double fit_prefill_s(const struct fit *fit, double prompt_tokens);
double fit_step_s(const struct fit *fit, double context_tokens);
