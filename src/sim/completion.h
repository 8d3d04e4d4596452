/* What a simulated engine says, in the OpenAI API's words. */
#pragma once

#include "base/json.h"
#include "sim/engine.h"

#define SIM_MODEL "simulated"

struct sim_completion {
    struct sim_job job;
    struct buffer hashes;
    uint64_t id;
    uint64_t created_unix_s;
    double wait_s; /* The model's own time to first token, free of any delay on the way. */
    bool is_chat;
    bool is_streamed;
    bool streams_usage;
    bool is_limited;           /* By max_tokens, which it then always reaches. */
    bool is_decoded_elsewhere; /* So its reply says where to pull the prompt from. */
};

/*
 * Fills in the job from a request's body, given `is_chat`. Returns 200, or the status of `problem`.
 * Either way the caller frees `hashes`.
 */
int sim_completion_read(struct sim_completion *completion, struct slice body, uint32_t block_tokens,
                        struct problem *problem);

/* The event of the newest token and, if that is the last, the events that end the stream. */
void sim_completion_write_events(struct buffer *out, const struct sim_completion *completion);

/* The reply to a request that is not streamed. */
void sim_completion_write_whole(struct buffer *out, const struct sim_completion *completion);
