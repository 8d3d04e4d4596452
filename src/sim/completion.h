/* A request to a simulated engine, in any of its APIs, and the reply that it will get. */
#pragma once

#include "sim/engine.h"
#include "sim/output.h"
#include "sim/tokenizer.h"

#define SIM_MODEL "simulated"

/* The most tokens that a prompt and its reply may have together. */
static inline uint32_t sim_context_tokens(const struct sim_settings *settings)
{
    return settings->cache_tokens - settings->cache_tokens % settings->block_tokens;
}

struct sim_completion {
    enum sim_api api;
    struct sim_job job;
    struct sim_prompt prompt;
    struct sim_output output;
    uint32_t block_tokens;
    uint64_t id;
    uint64_t created_unix_s;
    double wait_s; /* The model's own time to first token, free of any delay on the way. */
    bool is_streamed;
    bool streams_usage;
    bool is_decoded_elsewhere; /* So its reply says where to pull the prompt from. */

    struct {
        struct buffer seeds; /* A uint64_t for each input, from which its vector is made. */
        uint32_t dimensions;
        bool is_base64;
    } embeddings;
};

/*
 * Fills in the rest from a request's body, given `api`. Returns 200, or the status of `problem`.
 * Either way the caller frees the completion.
 */
int sim_completion_read(struct sim_completion *completion, struct slice body,
                        const struct sim_settings *settings, struct problem *problem);

void sim_completion_free(struct sim_completion *completion);

static inline bool sim_completion_is_finished(const struct sim_completion *completion)
{
    return completion->job.generated_tokens == completion->job.output_tokens;
}

/* The text of the newest token. */
static inline struct slice sim_completion_new_text(const struct sim_completion *completion)
{
    uint32_t tokens = completion->job.generated_tokens;
    return sim_output_text(&completion->output, tokens - 1, tokens);
}

/* The text of every token so far. */
static inline struct slice sim_completion_text(const struct sim_completion *completion)
{
    return sim_output_text(&completion->output, 0, completion->job.generated_tokens);
}

/* The prompt tokens that vLLM would report as read from its cache, and as newly written to it. */
uint32_t sim_completion_cached_tokens(const struct sim_completion *completion);
uint32_t sim_completion_stored_tokens(const struct sim_completion *completion);
