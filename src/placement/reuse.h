/*
 * What became of a prompt's tokens. A prefix is reused from its start, so each cause is a stretch:
 *
 *     | cached | on a busier engine | evicted, or lost | never seen |
 *     0        cached_tokens        held_tokens        seen_tokens  prompt_tokens
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum use {
    USE_CACHED,
    USE_BUSY,
    USE_EVICTED,
    USE_LOST,
    USE_UNSEEN,
    USE_UNEXPLAINED, /* Not cached, says the engine, of a prompt that was not looked up. */
    USE_COUNT,
};

/* All zeros if the prompt was not looked up. */
struct reuse {
    uint32_t cached_tokens;
    uint32_t held_tokens;
    uint32_t seen_tokens;
    uint32_t prompt_tokens;
    enum use gone;         /* Of the third stretch. */
    uint32_t block_tokens; /* The engine caches only whole blocks. */
};

struct uses {
    uint32_t tokens[USE_COUNT];
};

/* Takes in a later attempt's, in which the earlier attempts show as sightings of the prompt. */
void reuse_revise(struct reuse *reuse, struct reuse later);

/* Puts the estimate right by the engine's counts. Either pointer may be NULL. */
struct uses reuse_settle(const struct reuse *reuse, const uint32_t *prompt_tokens,
                         const uint32_t *cached_tokens);

const char *use_name(enum use use);
