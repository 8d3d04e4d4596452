#include "fleet/capacity.h"

#include "base/macros.h"

#include <math.h>

enum {
    /* A miss has causes other than eviction, and too small a size does more harm than too large. */
    HIT_VOTES = 2,
    MISS_VOTES = 1,
    MISS_STRIDE = 4, /* A miss weakens only one in so many of the deeper bands. */
    VOTES_TO_MOVE = 4,
    BAND_VOTES_MAX = 8, /* So that old evidence can be outvoted. */

    /* Counters lag behind the prompts, and hits come by chance, so a comparison needs this many. */
    COMPARED_REVISITS_MIN = 48,
};

/* A stated size that changes by more than this factor is that of another cache. */
static const double restated_factor = 1.25;

/* Counters that differ from our own count by more than this factor include others' prompts. */
static const double foreign_factor = 1.5;

/* Our counts are estimates and engines also hit on replies, so this share proves nothing. */
static const double counter_noise_share = 0.15;

static uint64_t band_start(int band)
{
    return (uint64_t)(16 + band % 16) << (band / 16 + 4);
}

static int band_of(uint64_t depth)
{
    depth = MIN(MAX(depth, band_start(0)), UINT32_MAX);
    int shift = 59 - __builtin_clzll(depth);
    return (shift - 4) * 16 + (int)(depth >> shift) - 16;
}

static uint32_t whole_tokens(double tokens)
{
    return (uint32_t)MIN(tokens, UINT32_MAX);
}

void capacity_init(struct capacity *capacity, uint32_t assumed_tokens)
{
    pthread_mutex_init(&capacity->lock, NULL);
    capacity->tokens = capacity->stated_tokens = assumed_tokens;
}

const char *size_source_name(enum size_source source)
{
    static const char *const names[] = {"assumed", "given", "scraped", "observed"};
    return names[source];
}

void capacity_state(struct capacity *capacity, struct stated_size size)
{
    uint32_t tokens = whole_tokens(size.tokens);
    pthread_mutex_lock(&capacity->lock);
    if (MAX(tokens, capacity->stated_tokens) >
        restated_factor * MIN(tokens, capacity->stated_tokens)) {
        capacity->is_corrected = false;
        for (int band = 0; band < DEPTH_BANDS; band++)
            capacity->votes[band] = 0;
    }

    capacity->stated_tokens = tokens;
    capacity->gpu_tokens = whole_tokens(size.gpu_tokens);
    capacity->memory_tokens = whole_tokens(size.memory_tokens);
    if (!capacity->is_corrected) {
        capacity->tokens = tokens;
        capacity->source = size.source;
    }
    pthread_mutex_unlock(&capacity->lock);
}

/* One request may hold a batch of prompts, so its length is no reason to exceed the stated size. */
static uint32_t least_tokens(const struct capacity *capacity)
{
    return MIN(capacity->longest_prompt_tokens, capacity->stated_tokens);
}

void capacity_note_served(struct capacity *capacity, uint32_t prompt_tokens)
{
    pthread_mutex_lock(&capacity->lock);
    capacity->longest_prompt_tokens = MAX(capacity->longest_prompt_tokens, prompt_tokens);
    if (capacity->tokens < least_tokens(capacity))
        capacity->tokens = least_tokens(capacity);
    pthread_mutex_unlock(&capacity->lock);
}

/* A hit also speaks against misses at lesser depths, and a miss against hits at greater ones. */
static void add_vote(struct capacity *capacity, int band, bool is_hit)
{
    int8_t *votes = capacity->votes;
    if (is_hit) {
        for (int lesser = 0; lesser < band; lesser++)
            votes[lesser] = (int8_t)MAX(votes[lesser], MIN(votes[lesser] + HIT_VOTES, 0));
        votes[band] = (int8_t)MIN(votes[band] + HIT_VOTES, BAND_VOTES_MAX);
    } else if (band_start(band + 1) > least_tokens(capacity)) {
        for (int greater = band + 1; greater < DEPTH_BANDS; greater += MISS_STRIDE)
            votes[greater] = (int8_t)MIN(votes[greater], MAX(votes[greater] - MISS_VOTES, 0));
        votes[band] = (int8_t)MAX(votes[band] - MISS_VOTES, -BAND_VOTES_MAX);
    }
}

/* Moves the size to where the most votes agree with it, if enough are gained by that. */
static void settle(struct capacity *capacity)
{
    uint64_t tokens = capacity->tokens;
    uint64_t best = tokens;
    int most_gained = VOTES_TO_MOVE - 1;
    int first_beyond = band_of(tokens - 1) + 1;

    for (int band = first_beyond, gained = 0; band < DEPTH_BANDS; band++) {
        gained += capacity->votes[band];
        if (gained > most_gained) {
            most_gained = gained;
            best = band_start(band + 1);
        }
    }
    for (int band = band_of(tokens) - 1, gained = 0; band >= 0; band--) {
        gained -= capacity->votes[band];
        if (gained > most_gained) {
            most_gained = gained;
            best = MAX(band_start(band), least_tokens(capacity));
        }
    }

    int votes_beyond = 0;
    for (int band = band_of(best - 1) + 1; band < DEPTH_BANDS; band++)
        votes_beyond += capacity->votes[band];
    bool has_seen_end = best < tokens || votes_beyond <= -VOTES_TO_MOVE;
    bool is_refinement = best != tokens && capacity_is_measured(capacity) &&
                         (double)best <= restated_factor * (double)tokens;

    /* Misses far beyond a guess do not confirm it, but they do once hits have led up to them. */
    if (best != tokens || (capacity->is_corrected && has_seen_end)) {
        capacity->is_corrected = true;
        capacity->tokens = (uint32_t)MIN(best, UINT32_MAX);
        capacity->source = has_seen_end || is_refinement ? SIZE_OBSERVED : SIZE_ASSUMED;
    }
}

void capacity_vote(struct capacity *capacity, uint64_t depth, bool is_hit)
{
    int band = band_of(depth);
    pthread_mutex_lock(&capacity->lock);

    /* Most reports are hits where hits are expected, and have nothing to add. */
    if (!is_hit || capacity->votes[band] < BAND_VOTES_MAX || depth > capacity->tokens) {
        add_vote(capacity, band, is_hit);
        settle(capacity);
    }
    pthread_mutex_unlock(&capacity->lock);
}

void capacity_note_sent(struct capacity *capacity, struct sent_prompt prompt)
{
    struct sent_prompts *sent = &capacity->sent;
    pthread_mutex_lock(&capacity->lock);
    sent->tokens += prompt.tokens;
    sent->recent_tokens += prompt.recent_tokens;
    sent->revisits += prompt.revisited_tokens > 0;
    sent->revisited_tokens[band_of(prompt.depth)] += (float)prompt.revisited_tokens;
    pthread_mutex_unlock(&capacity->lock);
}

static void add_votes(struct capacity *capacity, int band, double revisits, bool is_hit)
{
    for (long count = lround(MIN(revisits, BAND_VOTES_MAX)); count > 0; count--)
        add_vote(capacity, band, is_hit);
}

/* The counters do not say which prompts hit, but an LRU cache gives its hits to the shallowest. */
static void share_out_hits(struct capacity *capacity, double hit_share)
{
    const struct sent_prompts *sent = &capacity->sent;
    double revisit_tokens = 0;
    for (int band = 0; band < DEPTH_BANDS; band++)
        revisit_tokens += (double)sent->revisited_tokens[band] / sent->revisits;

    double noise = counter_noise_share * sent->tokens;
    double hits = hit_share * sent->tokens - sent->recent_tokens;
    for (int band = 0; band < DEPTH_BANDS; band++) {
        double tokens = sent->revisited_tokens[band];
        add_votes(capacity, band, MIN(hits - noise, tokens) / revisit_tokens, true);
        add_votes(capacity, band, MIN(tokens - hits - noise, tokens) / revisit_tokens, false);
        hits -= tokens;
    }
    settle(capacity);
}

void capacity_compare_counters(struct capacity *capacity, double hits, double queries)
{
    pthread_mutex_lock(&capacity->lock);
    double new_hits = hits - capacity->counted_hits;
    double new_queries = queries - capacity->counted_queries;
    double sent_tokens = capacity->sent.tokens;

    bool is_due = capacity->sent.revisits >= COMPARED_REVISITS_MIN;
    bool is_spoilt = new_hits < 0 || new_queries < 0 || new_queries > foreign_factor * sent_tokens;
    if (is_due && !is_spoilt && foreign_factor * new_queries >= sent_tokens)
        share_out_hits(capacity, new_hits / new_queries);

    if (is_due || is_spoilt) {
        capacity->sent = (struct sent_prompts){0};
        capacity->counted_hits = hits;
        capacity->counted_queries = queries;
    }
    pthread_mutex_unlock(&capacity->lock);
}
