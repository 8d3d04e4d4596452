/*
 * Fills the exact index with 10 million blocks over 64 engines, and prints its size and speed.
 * Times are this thread's CPU time, kernel included. Exits with 1 if a target is missed.
 */
#include "base/clock.h"
#include "base/invariant.h"
#include "base/random.h"
#include "cache/holdings.h"
#include "key/token_chain.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    ENGINES = 64,
    BLOCK_TOKENS = 16,
    PROMPT_TOKENS = 32000,
    PROMPT_BLOCKS = PROMPT_TOKENS / BLOCK_TOKENS,
    PROMPTS = 5000,
    BLOCKS = PROMPTS * PROMPT_BLOCKS,
    EVENT_BLOCKS = 50,
    SAMPLES = 500,
    SHARED_PROMPTS = 50,
    SEED = 1,
};

static struct holdings *holdings;
static struct block_set *sets[ENGINES];
static uint32_t ids[PROMPT_TOKENS];
static bool missed;

static double cpu_s(void)
{
    return clock_read_s(CLOCK_THREAD_CPUTIME_ID);
}

static double peak_resident_bytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss * KIB;
}

static void write_prompt(size_t number)
{
    struct random random = {hash_scramble(number)};
    for (size_t i = 0; i < PROMPT_TOKENS; i++)
        ids[i] = (uint32_t)(random_next(&random) >> 47);
}

/* Stores or removes the current prompt as a feed would, event by event. Returns the time taken. */
static double put_prompt(struct block_set *set, uint32_t state)
{
    double start_s = cpu_s();
    uint64_t previous = token_chain_root(SEED, NO_SLICE, NO_SLICE);
    for (size_t first = 0; first < PROMPT_BLOCKS; first += EVENT_BLOCKS) {
        uint64_t keys[EVENT_BLOCKS];
        uint64_t handles[EVENT_BLOCKS];
        token_chain_extend(SEED, previous, ids + first * BLOCK_TOKENS, BLOCK_TOKENS, EVENT_BLOCKS,
                           keys);
        for (size_t i = 0; i < EVENT_BLOCKS; i++)
            handles[i] = hash_scramble(keys[i]);

        block_set_prefetch(set, handles, state ? keys : NULL, EVENT_BLOCKS);
        for (size_t i = 0; i < EVENT_BLOCKS; i++) {
            struct held_block block;
            INVARIANT(block_set_get(set, handles[i], &block) == !state);
            INVARIANT(block_set_put(set, &(struct held_block){handles[i], keys[i], state, true}));
        }
        previous = keys[EVENT_BLOCKS - 1];
    }
    return cpu_s() - start_s;
}

static int compare_doubles(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

/* Each prompt is scored once, so that its rows are not in the processor's cache from last time. */
static double median_score_us(size_t first_prompt, size_t count, size_t holders)
{
    double times_us[SAMPLES];
    struct token_prompt prompt = {.ids = ids, .count = PROMPT_TOKENS};
    struct buffer matches = {0};

    for (size_t i = 0; i < count; i++) {
        write_prompt(first_prompt + i);
        buffer_clear(&matches);
        double start_s = cpu_s();
        holdings_match(holdings, &prompt, &matches);
        times_us[i] = (cpu_s() - start_s) * 1e6;

        const struct exact_match *found = (const void *)matches.data;
        INVARIANT(matches.length == holders * sizeof *found);
        INVARIANT(holders == 0 || found->tokens == PROMPT_TOKENS);
    }
    buffer_free(&matches);
    qsort(times_us, count, sizeof *times_us, compare_doubles);
    return times_us[count / 2];
}

static void show(const char *what, double figure)
{
    printf("%-52s %6.1f\n", what, figure);
}

static void judge(const char *what, double figure, bool at_most, double target)
{
    bool met = at_most ? figure <= target : figure >= target;
    printf("%-52s %6.1f  at %s %g: %s\n", what, figure, at_most ? "most" : "least", target,
           met ? "met" : "MISSED");
    missed |= !met;
}

static void measure_filling(void)
{
    double resident_before = peak_resident_bytes();
    double spent_s = 0;
    for (size_t i = 0; i < PROMPTS; i++) {
        write_prompt(i);
        spent_s += put_prompt(sets[i % ENGINES], 1);
    }
    judge("bytes a block, as counted", (double)holdings_bytes(holdings) / BLOCKS, true, 64);
    judge("bytes a block, peak resident", (peak_resident_bytes() - resident_before) / BLOCKS, true,
          64);
    judge("million blocks stored a second, from empty", BLOCKS / spent_s / 1e6, false, 5);
}

static void measure_scoring(void)
{
    judge("microseconds to score, held by one engine", median_score_us(0, SAMPLES, 1), true, 100);
    judge("microseconds to score, held by none", median_score_us(PROMPTS, SAMPLES, 0), true, 100);

    for (size_t i = 0; i < SHARED_PROMPTS; i++) {
        write_prompt(PROMPTS + i);
        for (size_t engine = 0; engine < ENGINES; engine++)
            put_prompt(sets[engine], 1);
    }
    median_score_us(SAMPLES, SAMPLES, 1); /* Pushes those rows out of the processor's cache. */
    judge("microseconds to score, held by all 64",
          median_score_us(PROMPTS, SHARED_PROMPTS, ENGINES), true, 100);
}

/* Engines whose caches are full evict a block for each that they store. */
static void measure_turnover(void)
{
    double removing_s = 0;
    double storing_s = 0;
    for (size_t i = 0; i < SAMPLES; i++) {
        write_prompt(i);
        removing_s += put_prompt(sets[i % ENGINES], 0);
        write_prompt(2 * (size_t)PROMPTS + i);
        storing_s += put_prompt(sets[i % ENGINES], 1);
    }
    double millions = SAMPLES * PROMPT_BLOCKS / 1e6;
    judge("million blocks stored a second, when full", millions / storing_s, false, 5);
    judge("million blocks removed a second, when full", millions / removing_s, false, 5);
}

static void measure_emptying(void)
{
    double start_s = cpu_s();
    for (size_t i = 0; i < ENGINES; i++)
        block_set_close(sets[i]);
    show("milliseconds to forget one engine", (cpu_s() - start_s) * 1e3 / ENGINES);
}

int main(void)
{
    holdings = holdings_create(2 * GIB);
    INVARIANT(holdings);
    struct chain_scheme scheme = chain_scheme_of_tokens(SEED, BLOCK_TOKENS);
    for (uint32_t i = 0; i < ENGINES; i++) {
        sets[i] = block_set_open(holdings, &scheme);
        INVARIANT(sets[i]);
        block_set_bind(sets[i], (struct holder){i, i + 1});
    }

    printf("%d blocks of %d tokens over %d engines; prompts of %d tokens\n", BLOCKS, BLOCK_TOKENS,
           ENGINES, PROMPT_TOKENS);
    measure_filling();
    measure_scoring();
    measure_turnover();
    measure_emptying();
    holdings_destroy(holdings);
    return missed;
}
