#include "sim/replay/score.h"

#include "sim/block_cache.h"

#include <math.h>
#include <stdlib.h>

static int compare_values(const void *left, const void *right)
{
    double first = *(const double *)left;
    double second = *(const double *)right;
    return (first > second) - (first < second);
}

static double percentile(const double *sorted, size_t count, double share)
{
    return sorted[(size_t)ceil(share * (double)count) - 1];
}

struct spread spread_of(double *values, size_t count)
{
    if (count == 0)
        return (struct spread){0};
    qsort(values, count, sizeof *values, compare_values);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return (struct spread){sum / (double)count, percentile(values, count, 0.5),
                           percentile(values, count, 0.9), percentile(values, count, 0.99),
                           values[count - 1]};
}

void outcomes_pay(struct outcomes *outcomes, size_t engines, double now_s)
{
    struct window window = outcomes->window;
    double paid_s = MIN(now_s, window.end_s) - MAX(outcomes->paid_until_s, window.start_s);
    outcomes->engine_s += MAX(paid_s, 0) * (double)outcomes->paid_engines;
    outcomes->paid_until_s = now_s;
    outcomes->paid_engines = engines;
}

static bool is_within(const struct objective *objective, const struct request_result *result)
{
    return result->ttft_s <= objective->ttft_s && result->tpot_s <= objective->tpot_s;
}

static void score_rates(struct score *score, const struct request_result *results, size_t count,
                        struct window window, const struct objective *objective)
{
    double last_end_s = window.start_s;
    double last_arrival_s = window.start_s;
    for (const struct request_result *result = results; result < results + count; result++) {
        last_arrival_s = MAX(last_arrival_s, result->arrived_s);
        if (result->fate != FATE_SERVED || !window_holds(window, result->ended_s))
            continue;
        last_end_s = MAX(last_end_s, result->ended_s);
        score->requests_per_s++;

        struct sender_score *sender = &score->senders[result->sender];
        sender->requests_per_s++;
        sender->prefill_tokens_per_s += result->request->prompt_tokens - result->cached_tokens;
        sender->output_tokens_per_s += result->request->output_tokens;
        if (is_within(objective, result)) {
            score->good_requests_per_s++;
            score->good_tokens_per_s += result->request->prompt_tokens;
        }
    }

    /* A fleet that is behind works on after the last arrival, but not within the objective. */
    bool is_open = isinf(window.end_s);
    double served_s = MAX((is_open ? last_end_s : window.end_s) - window.start_s, 1e-9);
    double offered_s =
        is_open && last_arrival_s > window.start_s ? last_arrival_s - window.start_s : served_s;
    score->requests_per_s /= served_s;
    score->good_requests_per_s /= offered_s;
    score->good_tokens_per_s /= offered_s;
    for (struct sender_score *sender = score->senders; sender < score->senders + SENDERS_MAX;
         sender++) {
        sender->within_objective /= (double)MAX(sender->requests, 1);
        sender->requests_per_s /= served_s;
        sender->prefill_tokens_per_s /= served_s;
        sender->output_tokens_per_s /= served_s;
    }
}

bool score_outcomes(struct score *score, const struct outcomes *outcomes, size_t engines,
                    const struct objective *objective)
{
    const struct request_result *results = (const void *)outcomes->results.data;
    size_t count = outcomes->results.length / sizeof *results;
    double *ttfts = calloc(2 * count + engines, sizeof *ttfts);
    if (!ttfts)
        return false;
    double *tpots = ttfts + count;
    double *work = tpots + count;

    *score = (struct score){score->speed, .engine_hours = outcomes->engine_s / 3600};
    size_t served = 0;
    size_t decoded = 0;
    double prompt_tokens = 0;
    for (const struct request_result *result = results; result < results + count; result++) {
        const struct trace_request *request = result->request;
        if (!window_holds(outcomes->window, result->arrived_s))
            continue;
        score->requests++;
        score->fates[result->fate]++;
        score->held_share += result->held_s > 0;
        score->held_max_s = MAX(score->held_max_s, result->held_s);
        score->senders[result->sender].requests++;
        score->senders[result->sender].unserved += result->fate != FATE_SERVED;
        if (result->fate != FATE_SERVED)
            continue;

        ttfts[served++] = result->ttft_s;
        if (request->output_tokens > 1)
            tpots[decoded++] = result->tpot_s;
        work[result->engine] +=
            request->prompt_tokens - result->cached_tokens + request->output_tokens;
        prompt_tokens += request->prompt_tokens;
        score->hit_rate += result->cached_tokens;
        score->within_ttft += result->ttft_s <= objective->ttft_s;
        score->within_tpot += result->tpot_s <= objective->tpot_s;
        score->within_objective += is_within(objective, result);
        score->senders[result->sender].within_objective += is_within(objective, result);
    }

    double requests = (double)MAX(score->requests, 1);
    score->hit_rate /= MAX(prompt_tokens, 1);
    score->within_ttft /= requests;
    score->within_tpot /= requests;
    score->within_objective /= requests;
    score->held_share /= requests;
    score->ttft_s = spread_of(ttfts, served);
    score->tpot_s = spread_of(tpots, decoded);
    struct spread load = spread_of(work, engines);
    score->load_skew = served > 0 ? load.max / load.mean : 1;
    free(ttfts);

    score_rates(score, results, count, outcomes->window, objective);
    score->conversations = outcomes->conversations_s.length / sizeof(double);
    score->conversation_s = spread_of((void *)outcomes->conversations_s.data, score->conversations);
    return true;
}

bool score_one_cache(const struct trace *trace, uint64_t cache_tokens, uint32_t engine_tokens,
                     double *hit_rate)
{
    uint64_t blocks = MIN(cache_tokens / trace->block_tokens, trace->hashes.length / sizeof blocks);
    struct block_cache *cache = block_cache_create((uint32_t)MIN(blocks, UINT32_MAX));
    if (!cache)
        return false;

    double prompt_tokens = 0;
    double cached_tokens = 0;
    for (size_t i = 0; i < trace_count(trace); i++) {
        const struct trace_request *request = trace_at(trace, i);
        uint32_t whole_blocks =
            howmany(request->prompt_tokens + request->output_tokens, trace->block_tokens);
        if (whole_blocks > engine_tokens / trace->block_tokens)
            continue;
        uint32_t held = block_cache_use(cache, trace_hashes(trace, request), request->block_count);
        prompt_tokens += request->prompt_tokens;
        cached_tokens += MIN(held * trace->block_tokens, request->prompt_tokens - 1);
    }
    block_cache_destroy(cache);
    *hit_rate = cached_tokens / MAX(prompt_tokens, 1);
    return true;
}
