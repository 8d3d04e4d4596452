/* From times to settings. Nothing here does I/O. */
#include "sim/calibration/calibration.h"

#include "sim/replay/score.h"

#include <math.h>

enum {
    SPAN_EVENTS = 8,
    SPANS_MAX = 128,
    TERMS_MAX = 3,
    STEP_TOKENS_UNIT = 64,
};

/* A step carried prefill if it was delayed by this share of the longest delay. */
static const double delayed_share = 0.15;

/* Length is taken to cost nothing if it explains less than this share of the longest prefill. */
static const double length_share_min = 0.04;

/* Spans even out the jitter of delivery, and their median ignores a hiccup. */
double calibration_token_s(const struct token_time *times, size_t count)
{
    double spans_s[SPANS_MAX];
    size_t span = MIN(SPAN_EVENTS, count - 1);
    size_t spans = MIN(count - span, SPANS_MAX);
    for (size_t i = 0; i < spans; i++)
        spans_s[i] =
            (times[i + span].time_s - times[i].time_s) / (times[i + span].tokens - times[i].tokens);
    return spread_of(spans_s, spans).p50;
}

static double delay_s(const struct token_time *time, double step_s)
{
    return time->time_s - time[-1].time_s - step_s;
}

double calibration_prefill_steps(const struct token_time *times, size_t count, double step_s)
{
    double longest_s = 0;
    for (size_t i = 1; i < count; i++)
        longest_s = MAX(longest_s, delay_s(&times[i], step_s));

    size_t first = 0;
    size_t last = 0;
    for (size_t i = 1; i < count; i++) {
        if (delay_s(&times[i], step_s) <= delayed_share * longest_s)
            continue;
        first = first > 0 ? first : i;
        last = i;
    }
    if (first == last)
        return 1;

    /* The last step carries only what is left of the prompt. */
    double last_s = delay_s(&times[last], step_s);
    return (double)(last - first) + last_s / MAX(delay_s(&times[last - 1], step_s), last_s);
}

static double steps_s(const struct sim_settings *settings, double prompt_tokens)
{
    return ceil(prompt_tokens / settings->step_tokens_max) * settings->step_s;
}

/*
 * Fits a polynomial by least squares to the time that the prefills took beyond their steps. Its
 * variable is a prompt's length over the longest, which keeps the equations well conditioned.
 */
static void fit_polynomial(const struct timings *timings, const struct sim_settings *settings,
                           int terms, double factors[TERMS_MAX])
{
    double rows[TERMS_MAX][TERMS_MAX + 1] = {0};
    for (size_t i = 0; i < timings->prefill_count; i++) {
        struct timing timing = timings->prefills[i];
        double share = timing.tokens / timings->prefills[timings->prefill_count - 1].tokens;
        for (int row = 0; row < terms; row++) {
            for (int column = 0; column < terms; column++)
                rows[row][column] += pow(share, row + column);
            rows[row][terms] +=
                pow(share, row) * (timing.time_s - steps_s(settings, timing.tokens));
        }
    }

    for (int pivot = 0; pivot < terms; pivot++) {
        for (int row = 0; row < terms; row++) {
            double multiple = row == pivot ? 0 : rows[row][pivot] / rows[pivot][pivot];
            for (int column = 0; column <= terms; column++)
                rows[row][column] -= multiple * rows[pivot][column];
        }
    }
    for (int row = 0; row < TERMS_MAX; row++)
        factors[row] = row < terms ? rows[row][terms] / rows[row][row] : 0;
}

bool calibration_fit(const struct timings *timings, struct fit *fit)
{
    struct sim_settings *settings = &fit->settings;
    const struct timing *decodes = timings->decodes;
    double slope_s =
        (decodes[1].time_s - decodes[0].time_s) / (decodes[1].tokens - decodes[0].tokens);
    settings->context_token_s = MAX(slope_s, 0);
    settings->step_s = decodes[0].time_s - settings->context_token_s * decodes[0].tokens;
    settings->step_tokens_max =
        STEP_TOKENS_UNIT * (uint32_t)MAX(round(timings->step_tokens / STEP_TOKENS_UNIT), 1);

    double factors[TERMS_MAX];
    struct timing longest = timings->prefills[timings->prefill_count - 1];
    fit_polynomial(timings, settings, TERMS_MAX, factors);
    if (factors[1] <= 0 || factors[2] < length_share_min * longest.time_s)
        fit_polynomial(timings, settings, TERMS_MAX - 1, factors);
    if (factors[1] <= 0 || settings->step_s <= 0)
        return false;

    fit->overhead_s = factors[0];
    settings->prefill_tokens_per_s = longest.tokens / factors[1];
    settings->prefill_length_weight = 2 * factors[2] / factors[1] / longest.tokens;
    return true;
}

double fit_prefill_s(const struct fit *fit, double prompt_tokens)
{
    const struct sim_settings *settings = &fit->settings;
    double work = prompt_tokens * (1 + settings->prefill_length_weight * prompt_tokens / 2);
    return fit->overhead_s + steps_s(settings, prompt_tokens) +
           work / settings->prefill_tokens_per_s;
}

double fit_step_s(const struct fit *fit, double context_tokens)
{
    return fit->settings.step_s + context_tokens * fit->settings.context_token_s;
}
