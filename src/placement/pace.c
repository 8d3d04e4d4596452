#include "placement/pace.h"

#include <math.h>

/* Until a prefill has been timed: about what one GPU does for a small model. */
static const double guessed_token_s = 1.0 / 12000;

/* Prompts that share a step get their first tokens together, so only their sum can be timed. */
static const double sample_tokens = 8192;
static const double sample_gaps = 50;

/* In samples. A long prompt counts as several. */
static const double weight_max = 4;
static const double evidence_max = 32;
static const double length_evidence_max = 512;

/* Positions must differ by about this many tokens before one sample says much about length. */
static const double length_spread_min = 50000;

static const double duty_scales = 6;

/* How far one sample's logarithm may stray by chance. */
static const double scatter = 0.8;

/* An engine that seems slow gets no requests with which to show otherwise, unless we forget. */
static const uint64_t stale_turns = 100;

/* Once there is some evidence, a freak such as an unforeseen cache miss moves it only a little. */
static void estimate_add(struct estimate *estimate, double value, double weight)
{
    double error = log(value) - estimate->logarithm;
    if (estimate->evidence >= weight_max)
        error = MIN(MAX(error, -scatter), scatter);
    weight = MIN(weight, weight_max);
    estimate->evidence = MIN(estimate->evidence + weight, evidence_max);
    estimate->logarithm += error * weight / estimate->evidence;
    estimate->value = exp(estimate->logarithm);
}

void pace_learn_prefill(struct pace *pace, double tokens, double busy_s, uint64_t grants)
{
    pace->sample_tokens += tokens;
    pace->sample_s += MAX(busy_s, 0);
    if (pace->sample_tokens < sample_tokens || pace->sample_s == 0)
        return;
    estimate_add(&pace->token_s, pace->sample_s / pace->sample_tokens,
                 pace->sample_tokens / sample_tokens);
    pace->sample_tokens = pace->sample_s = 0;
    pace->sampled_at = grants;
}

void pace_learn_decode(struct pace *pace, const struct gaps *gaps)
{
    if (gaps->free_s > 0)
        estimate_add(&pace->step_s, gaps->free_s / gaps->free_count,
                     gaps->free_count / sample_gaps);

    /* Weighted by their length, because it is the full steps that make up a long prefill. */
    if (gaps->stalled_square_s2 > 0) {
        double stall_s = gaps->stalled_square_s2 / gaps->stalled_s;
        estimate_add(&pace->stall_s, stall_s, gaps->stalled_s / stall_s / sample_gaps);
    }
}

/* Fits a straight line to a token's time against its position, by least squares. */
void pace_learn_length(struct traffic *traffic, double cached_tokens, double prompt_tokens,
                       double busy_s)
{
    double tokens = prompt_tokens - cached_tokens;
    if (tokens < MAX(sample_tokens, cached_tokens) || busy_s <= 0)
        return; /* An unforeseen miss on a long cached part would look like the cost of length. */
    double weight = MIN(tokens / sample_tokens, weight_max);
    double position = cached_tokens + tokens / 2;
    double token_s = busy_s / tokens;

    struct length_fit *fit = &traffic->length_fit;
    fit->weight = MIN(fit->weight + weight, length_evidence_max);
    weight /= fit->weight;
    fit->position += weight * (position - fit->position);
    fit->token_s += weight * (token_s - fit->token_s);
    fit->position_squared += weight * (position * position - fit->position_squared);
    fit->product += weight * (position * token_s - fit->product);

    double variance = fit->position_squared - fit->position * fit->position;
    double slope = (fit->product - fit->position * fit->token_s) /
                   (variance + length_spread_min * length_spread_min / fit->weight);
    double first_token_s = MAX(fit->token_s - slope * fit->position, fit->token_s / 4);
    traffic->length_weight = MAX(slope / first_token_s, 0);
}

double duty_of(const struct duty *duty, double scale_s, double now_s)
{
    return duty->work_s / (duty_scales * scale_s + MAX(now_s - duty->noted_s, 0));
}

void duty_add(struct duty *duty, double work_s, double scale_s, double now_s)
{
    *duty = (struct duty){duty_of(duty, scale_s, now_s) * duty_scales * scale_s + work_s, now_s};
}

struct estimate pace_usual(struct target *const *targets, size_t count)
{
    struct estimate usual = {guessed_token_s};
    for (size_t i = 0; i < count; i++) {
        const struct estimate *own = &targets[i]->load.pace.token_s;
        usual.evidence += own->evidence;
        usual.logarithm += own->evidence * own->logarithm;
    }
    if (usual.evidence > 0) {
        usual.logarithm /= usual.evidence;
        usual.value = exp(usual.logarithm);
    }
    return usual;
}

/* Engines count as alike until they clearly differ, so that noise does not break their ties. */
double pace_token_s(struct pace *pace, const struct estimate *usual, uint64_t grants,
                    size_t pool_size)
{
    double difference = pace->token_s.logarithm - usual->logarithm;
    if (difference * difference * pace->token_s.evidence <= scatter * scatter)
        return usual->value;
    if (grants - pace->sampled_at <= stale_turns * pool_size)
        return pace->token_s.value;
    pace->token_s = (struct estimate){0};
    return usual->value;
}
