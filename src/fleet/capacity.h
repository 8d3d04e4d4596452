/*
 * How much one target's cache holds. The operator or the engine's metrics state a size, and the
 * hits that the engine reports correct it. Any thread may call, and nothing here reads a clock.
 *
 * A prefix's depth is the number of tokens that the cache has used since it last used that prefix.
 * A cache hits at depths within its size and misses beyond, so each report is a vote at one depth:
 *
 *     votes   + + + + + + - + + - - - - -
 *     depth   ------------------|-------->
 *                              size
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    DEPTH_BANDS = 384 /* Sixteen to each doubling, from 256 tokens to 2^32. */
};

enum size_source {
    SIZE_ASSUMED, /* A guess, or only the least that hits have shown. */
    SIZE_GIVEN,
    SIZE_SCRAPED,
    SIZE_OBSERVED, /* Misses have shown where the cache ends. */
};

struct stated_size {
    double tokens;
    double gpu_tokens;    /* Zero if unknown. */
    double memory_tokens; /* In the GPU's or the host's memory. Zero if no tier is slower. */
    enum size_source source;
};

/* The prompts that were sent since the engine's counters were last compared with them. */
struct sent_prompts {
    double tokens;
    double recent_tokens; /* Those that lay before any revisited stretch, and count as hits. */
    uint32_t revisits;
    float revisited_tokens[DEPTH_BANDS];
};

struct capacity {
    /* The present belief, which is read without the lock. */
    _Atomic uint32_t tokens; /* In all tiers together. */
    _Atomic uint32_t gpu_tokens;
    _Atomic uint32_t memory_tokens;
    _Atomic enum size_source source;
    _Atomic uint32_t longest_prompt_tokens;

    pthread_mutex_t lock;
    uint32_t stated_tokens;
    bool is_corrected;
    int8_t votes[DEPTH_BANDS];
    struct sent_prompts sent;
    double counted_hits; /* The engine's counters, as they stood before `sent`. */
    double counted_queries;
};

/* `capacity` starts as all zeros. */
void capacity_init(struct capacity *capacity, uint32_t assumed_tokens);

static inline bool capacity_is_measured(const struct capacity *capacity)
{
    return capacity->source != SIZE_ASSUMED;
}

const char *size_source_name(enum size_source source);

/* A correction outlasts the restating of much the same size. */
void capacity_state(struct capacity *capacity, struct stated_size size);

/* The engine has served a prompt of this length, so its cache is no smaller. */
void capacity_note_served(struct capacity *capacity, uint32_t prompt_tokens);

/* The engine had, or no longer had, a prefix that lay at this depth. */
void capacity_vote(struct capacity *capacity, uint64_t depth, bool is_hit);

/* For an engine whose replies give no cached tokens, these two take the votes from its counters. */
struct sent_prompt {
    uint32_t tokens;
    uint32_t recent_tokens;
    uint32_t revisited_tokens;
    uint64_t depth; /* Of the revisited tokens. */
};

void capacity_note_sent(struct capacity *capacity, struct sent_prompt prompt);
void capacity_compare_counters(struct capacity *capacity, double hits, double queries);
