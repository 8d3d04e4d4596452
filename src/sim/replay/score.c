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

bool score_results(struct score *score, const struct trace *trace,
                   const struct request_result *results, size_t engines,
                   const struct objective *objective)
{
    size_t count = trace_count(trace);
    double *ttfts = calloc(2 * count + engines, sizeof *ttfts);
    if (!ttfts)
        return false;
    double *tpots = ttfts + count;
    double *work = tpots + count;

    *score = (struct score){score->speed};
    size_t served = 0;
    size_t decoded = 0;
    double prompt_tokens = 0;
    for (size_t i = 0; i < count; i++) {
        const struct trace_request *request = trace_at(trace, i);
        const struct request_result *result = &results[i];
        if (!result->served)
            continue;
        ttfts[served++] = result->ttft_s;
        if (request->output_tokens > 1)
            tpots[decoded++] = result->tpot_s;
        work[result->engine] +=
            request->prompt_tokens - result->cached_tokens + request->output_tokens;
        prompt_tokens += request->prompt_tokens;

        bool is_prompt = result->ttft_s <= objective->ttft_s;
        bool is_fluent = result->tpot_s <= objective->tpot_s;
        score->hit_rate += result->cached_tokens;
        score->within_ttft += is_prompt;
        score->within_tpot += is_fluent;
        score->within_objective += is_prompt && is_fluent;
        score->held_share += result->held_s > 0;
        score->held_max_s = MAX(score->held_max_s, result->held_s);
    }

    score->hit_rate /= MAX(prompt_tokens, 1);
    score->within_ttft /= (double)count;
    score->within_tpot /= (double)count;
    score->within_objective /= (double)count;
    score->held_share /= (double)count;
    score->refused = count - served;
    score->ttft_s = spread_of(ttfts, served);
    score->tpot_s = spread_of(tpots, decoded);
    struct spread load = spread_of(work, engines);
    score->load_skew = served > 0 ? load.max / load.mean : 1;
    free(ttfts);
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
        struct block_claim claim = {trace_hashes(trace, request), request->block_count,
                                    request->block_count};
        uint32_t whole_blocks =
            howmany(request->prompt_tokens + request->output_tokens, trace->block_tokens);
        if (whole_blocks > engine_tokens / trace->block_tokens || !block_cache_claim(cache, &claim))
            continue;
        prompt_tokens += request->prompt_tokens;
        cached_tokens += MIN(claim.pinned * trace->block_tokens, request->prompt_tokens - 1);
        block_cache_publish(cache, &claim, claim.hash_count);
        block_cache_release(cache, &claim);
    }
    block_cache_destroy(cache);
    *hit_rate = cached_tokens / MAX(prompt_tokens, 1);
    return true;
}
