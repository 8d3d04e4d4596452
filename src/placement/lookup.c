/*
 * What each candidate holds. A feed is exact but a little late, so it is joined with the history
 * that it has not yet superseded. Without a feed, or without tokens to ask it with, history is all.
 */
#include "placement/survey.h"

#include "base/log.h"
#include "metrics/metrics.h"

#include <math.h>

/* Doubt in feeds that have never matched: a miss adds one, and more if it repeats a prompt. */
enum {
    DOUBT_MAX = 1000,
    DOUBT_FOR_REPEAT = 200,
    REPEAT_TOKENS_MIN = 256
};

/* One request in so many doubts a size that misses have shown, so that it can grow again. */
enum {
    RETEST_INTERVAL = 8
};

static void measure_prompt(struct policy_query *query, const struct routing_key *key,
                           const struct exact_knowledge *exact)
{
    /* With the true count at hand, history is put in the same units as the feeds. */
    if (key->count == 0)
        return;
    const struct key_block *last = &key->blocks[key->count - 1];
    if (last->text_bytes > 0 && exact->prompt_tokens > last->fixed_tokens)
        query->tokens_per_byte =
            (double)(exact->prompt_tokens - last->fixed_tokens) / last->text_bytes;
    query->prompt_tokens = routing_key_tokens(key, key->count, query->tokens_per_byte);
}

/* Returns the longest match, in blocks. */
static uint32_t ask_history(struct survey *survey, const struct history *history,
                            const struct routing_key *key, bool defer_to_feeds, double now_s)
{
    size_t count = survey->query.count;
    for (size_t i = 0; i < count; i++) {
        const struct target *target = survey->targets[i];
        uint64_t superseded = defer_to_feeds ? feed_supersedes(&target->feed, now_s) : 0;
        survey->matches[i].since = MAX(superseded, target->restart_stamp);
    }
    survey->hit = history_match(history, key, survey->matches, count);

    uint32_t longest = 0;
    for (size_t i = 0; i < count; i++)
        longest = MAX(longest, survey->matches[i].blocks);
    return longest;
}

/* Settings that differ from the engines' make every key wrong, and nothing else would say so. */
static void weigh_doubt(struct survey *survey, struct placement *placement,
                        const struct placement_request *request, const struct routing_key *key)
{
    bool matched = request->exact.count > 0;
    metrics_count(METRIC_FEED_LOOKUPS, LABELS(matched ? "match" : "miss"));
    if (matched && !placement->feeds_have_matched)
        placement->feeds_have_matched = true;
    if (placement->feeds_have_matched || placement->doubt >= DOUBT_MAX)
        return;

    uint32_t blocks = ask_history(survey, placement->history, key, false, request->now_s);
    bool repeat =
        routing_key_tokens(key, blocks, survey->query.tokens_per_byte) >= REPEAT_TOKENS_MIN;
    uint32_t added = repeat ? DOUBT_FOR_REPEAT : 1;
    uint32_t before = atomic_fetch_add(&placement->doubt, added);
    if (before < DOUBT_MAX && before + added >= DOUBT_MAX)
        log_warning("feeds report blocks, but no prompt has ever matched one. For LMCache, check "
                    "--lmcache-hash-algorithm, --lmcache-chunk-size, --lmcache-hash-seed "
                    "(PYTHONHASHSEED) and --lmcache-hash-quirks against the engines; for KV "
                    "events, that the engines' tokenize or render route is reachable and uses "
                    "their chat template");
}

static void credit_holders(struct survey *survey, struct placer *placer,
                           const struct exact_knowledge *exact)
{
    struct policy_query *query = &survey->query;
    for (size_t i = 0; i < query->count && exact->count > 0; i++)
        placer->positions[survey->targets[i]->slot] = (uint16_t)i;

    for (size_t i = 0; i < exact->count; i++) {
        const struct exact_match *match = &exact->matches[i];
        size_t position = placer->positions[match->holder.slot];
        if (position < query->count &&
            survey->matches[position].holder.identity == match->holder.identity) {
            uint32_t *cached = &survey->candidates[position].cached_tokens;
            uint32_t tokens = MIN(match->tokens, query->prompt_tokens);
            if (tokens >= *cached) {
                *cached = tokens;
                survey->sources[position] = match->feed;
            }
        } else {
            query->held_elsewhere = true;
        }
    }
}

static void withdraw_credit(struct survey *survey)
{
    for (size_t i = 0; i < survey->query.count; i++) {
        survey->candidates[i].cached_tokens = 0;
        survey->sources[i] = NULL;
    }
    survey->hit = (struct history_hit){0};
}

static void locate_branch(struct survey *survey, const struct routing_key *key)
{
    struct policy_query *query = &survey->query;
    uint32_t blocks = 0;
    for (uint32_t ceiling = key->count; blocks < ceiling;) {
        uint32_t middle = (blocks + ceiling + 1) / 2;
        if (routing_key_tokens(key, middle, query->tokens_per_byte) <= query->longest_match_tokens)
            blocks = middle;
        else
            ceiling = middle - 1;
    }
    if (blocks == 0)
        return;

    survey->branch_hash = key->blocks[blocks - 1].hash ^ key->scope;
    if (blocks >= key->opening_count)
        query->match_depth = key->count > key->opening_count ? MATCH_CONVERSATION : MATCH_OPENING;
}

static void divide_among_tiers(struct survey *survey, const struct routing_key *key)
{
    double tokens_per_byte = survey->query.tokens_per_byte;
    for (size_t i = 0; i < survey->query.count; i++) {
        const struct history_match *match = &survey->matches[i];
        struct candidate *candidate = &survey->candidates[i];
        if (match->fast_blocks == key->count)
            continue;

        uint32_t in_memory = MIN(routing_key_tokens(key, match->memory_blocks, tokens_per_byte),
                                 candidate->cached_tokens);
        uint32_t in_gpu =
            MIN(routing_key_tokens(key, match->fast_blocks, tokens_per_byte), in_memory);
        candidate->host_tokens = in_memory - in_gpu;
        candidate->storage_tokens = candidate->cached_tokens - in_memory;
    }
}

static bool doubts_size(const struct policy_query *query, const struct target *target)
{
    enum size_source source = target->capacity.source;
    return source == SIZE_OBSERVED ? query->random % RETEST_INTERVAL == 0 : source != SIZE_SCRAPED;
}

/* Too small a guess at a cache's size would otherwise scatter conversations that it still holds. */
static void credit_doubtful(struct survey *survey, const struct routing_key *key)
{
    const struct history_hit *hit = &survey->hit;
    const struct policy_query *query = &survey->query;
    uint32_t seen = routing_key_tokens(key, hit->blocks, query->tokens_per_byte);
    if (!hit->was_evicted || seen <= query->longest_match_tokens)
        return;

    for (size_t i = 0; i < query->count; i++) {
        const struct target *target = survey->targets[i];
        if (survey->matches[i].holder.identity == hit->holder.identity &&
            hit->stamp >= survey->matches[i].since && doubts_size(query, target))
            survey->candidates[i].doubtful_tokens = seen - query->longest_match_tokens;
    }
}

/*
 * Stamps say when requests began, but blocks age from when their requests end. Once replies take
 * about as long as blocks last, that decides whether a conversation is still cached.
 */
static void correct_by_last_use(struct survey *survey, struct history *history,
                                const struct routing_key *key)
{
    struct history_hit *hit = &survey->hit;
    double tokens_per_byte = survey->query.tokens_per_byte;
    uint32_t seen = routing_key_tokens(key, hit->blocks, tokens_per_byte);
    survey->last_use = history_last_use(history, hit, seen);
    if (isnan(survey->last_use.ended_s) ||
        (survey->last_use.held_tokens == seen && !hit->was_evicted))
        return;

    hit->was_evicted = survey->last_use.held_tokens < seen;
    for (size_t i = 0; i < survey->query.count; i++) {
        struct history_match newer = survey->matches[i];
        if (newer.holder.identity != hit->holder.identity || hit->stamp < newer.since)
            continue;

        /* Later requests may have kept the start of the prompt in use. */
        newer.since = hit->stamp + 1;
        history_match(history, key, &newer, 1);
        uint32_t cached = MAX(routing_key_tokens(key, newer.blocks, tokens_per_byte),
                              survey->last_use.held_tokens);
        survey->candidates[i].cached_tokens = cached;
        survey->sources[i] = cached > 0 ? "history" : NULL;
    }
}

/* Whether some candidate's feed would say nothing of this request even if it held the prompt. */
static bool is_hidden_from_feeds(const struct survey *survey, const struct pool *pool)
{
    bool is_adapter = pool->model && pool->model->is_adapter;
    for (size_t i = 0; i < survey->query.count; i++) {
        const struct feed_state *feed = &survey->targets[i]->feed;
        if (feed->hides_prompts || (is_adapter && feed->hides_adapters))
            return true;
    }
    return false;
}

void survey_look_up(struct survey *survey, struct placer *placer,
                    const struct placement_request *request, const struct routing_key *key)
{
    struct placement *placement = placer->placement;
    struct policy_query *query = &survey->query;
    const struct exact_knowledge *exact = &request->exact;

    measure_prompt(query, key, exact);
    if (!(survey->needs & NEEDS_CACHE))
        return;
    if (exact->asked && !placement_is_repeat(request) && !request->is_dry_run &&
        request->role != ROLE_DECODE)
        weigh_doubt(survey, placement, request, key);

    /* Feeds know prompts, and so have nothing to say of a key that stands for a session. */
    bool use_feeds = exact->known && key == request->key;
    bool feeds_suffice = use_feeds && !is_hidden_from_feeds(survey, request->pool);
    bool use_history = !feeds_suffice || !(request->policy->needs & NEEDS_FEED);
    bool trusted = placement->feeds_have_matched || placement->doubt < DOUBT_MAX;
    ask_history(survey, placement->history, key, feeds_suffice && trusted, request->now_s);
    for (size_t i = 0; i < query->count; i++) {
        uint32_t blocks = use_history ? survey->matches[i].blocks : 0;
        survey->candidates[i].cached_tokens =
            routing_key_tokens(key, blocks, query->tokens_per_byte);
        survey->sources[i] = blocks > 0 ? "history" : NULL;
    }
    if (request->policy->plans && survey->hit.blocks > 0)
        correct_by_last_use(survey, placement->history, key);
    if (use_feeds)
        credit_holders(survey, placer, exact);
    if (key->skips_cache)
        withdraw_credit(survey);
    divide_among_tiers(survey, key);

    for (size_t i = 0; i < query->count; i++)
        query->longest_match_tokens =
            MAX(query->longest_match_tokens, survey->candidates[i].cached_tokens);
    for (size_t i = 0; i < query->count; i++)
        query->holders += survey->candidates[i].cached_tokens == query->longest_match_tokens;
    if (query->longest_match_tokens > 0)
        locate_branch(survey, key);
    credit_doubtful(survey, key);
}
