/* Requests to replay: when each came, its lengths, and the names of its prompt's blocks. */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"

enum {
    TRACE_REQUESTS_MAX = 10000000
};

/* A longer pause in a captured conversation is a person who went away, so it is cut to this. */
#define TRACE_PAUSE_MAX_S 300.0

struct trace_request {
    double arrival_s;
    uint32_t prompt_tokens;
    uint32_t output_tokens;
    size_t first_block;
    uint32_t block_count; /* The last may be short. */

    uint64_t session;     /* Names the request's conversation. Zero if the trace does not say. */
    double think_s;       /* The pause between the conversation's last reply and this request. */
    size_t session_start; /* Where the conversation first appears; set by trace_finish_closed. */

    /* These come from a router's recording. */
    bool has_duration; /* Its conversation and its pause are still to be worked out from that. */
    double duration_s;
    bool got_no_output; /* It was refused or given up on, so its reply's length is unknown. */
};

/* Set `block_tokens` and perhaps `model`, and leave the rest zero. */
struct trace {
    uint32_t block_tokens;
    uint32_t common_blocks; /* So many leading blocks keep their names when a closed loop wraps. */
    const char *model;      /* If set, only the lines of that model are read. */
    struct buffer models;   /* The first few that lines have named, as slices. */
    size_t left_out;        /* Lines of background work, and of requests that were over a quota. */
    struct buffer requests;
    struct buffer hashes; /* Each names its block and all before it. */
};

static inline size_t trace_count(const struct trace *trace)
{
    return trace->requests.length / sizeof(struct trace_request);
}

static inline const struct trace_request *trace_at(const struct trace *trace, size_t position)
{
    return (const struct trace_request *)(const void *)trace->requests.data + position;
}

static inline const uint64_t *trace_hashes(const struct trace *trace,
                                           const struct trace_request *request)
{
    return (const uint64_t *)(const void *)trace->hashes.data + request->first_block;
}

/*
 * A request is added with its times, lengths and session. The result is the request as it was
 * stored, and an id must then be added for each of its `block_count` blocks.
 */
struct trace_request trace_add(struct trace *trace, struct trace_request request);
void trace_add_block(struct trace *trace, uint64_t id);

/* Puts the requests in order of arrival, the first at zero, and keeps `count_max` of them. */
bool trace_finish(struct trace *trace, size_t count_max, struct problem *problem);

/* Stretches a finished trace, so that its rate rises from a `swing`th to the whole and falls again.
 */
void trace_swing(struct trace *trace, double swing);

/* For a closed loop: keeps the first `count_max` requests, and brings each session's together. */
bool trace_finish_closed(struct trace *trace, size_t count_max, struct problem *problem);

void trace_free(struct trace *trace);

/* trace_recorded.c */

/* Gives each request that got no output the length of another request's reply. */
void trace_guess_outputs(struct trace *trace);

/* Sets the conversations and pauses of recorded requests. Those of a session are together, in
 * order. */
void trace_link_turns(struct trace *trace);

/* trace_file.c */

/* Adds a file in the Mooncake format, a conversation of kv-cache-tester, or a folder of these. */
bool trace_read(struct trace *trace, const char *path, struct problem *problem);
